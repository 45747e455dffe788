"""An export's folder. Other programs read it and know of no manifest, so files are finished out of sight.

    export.json            the job, and the names of the files that are ours to replace
    .bpe_scale/staged/     files under construction, with names that no reader's pattern matches

Old files go before new ones take their names, so that no kill leaves a mixture of two exports.
"""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from bpe_scale.errors import BpeError
from bpe_scale.store.files import explained, write_json
from bpe_scale.store.outputs import STATE, Format, locked

EXPORT = Format("export", 1, "export")


class Staging:
    def __init__(self, folder: Path, files: ExitStack) -> None:
        self.scratch = folder / STATE / "staged"
        self.staged: dict[str, Path] = {}
        self._folder, self._files, self._manifest = folder, files, folder / f"{EXPORT.stem}.json"
        self.previous = EXPORT.read(self._manifest) if self._manifest.exists() else {"files": []}
        self._ours: Any = self.previous.get("files")
        if not isinstance(self._ours, list) or not all(_is_name(name) for name in self._ours):
            raise BpeError(f"{self._manifest} is damaged. Remove the folder, or pick another --out.")

    def create(self, name: str) -> BinaryIO:
        if name not in self._ours and os.path.lexists(self._folder / name):
            raise BpeError(
                f"{self._folder / name} exists and is not from an export. Move it, or pick another --out."
            )
        self.staged[name] = self.scratch / str(len(self.staged))
        return self._files.enter_context(self.staged[name].open("xb"))

    def publish(self, facts: dict[str, Any]) -> None:
        self._files.close()
        # A manifest with no job marks an unfinished folder, and claims the names of both exports.
        write_json(self._manifest, {**EXPORT.header(), "files": [*{*self._ours, *self.staged}]})
        for name in self._ours:
            (self._folder / name).unlink(missing_ok=True)
        for parent in {Path(name).parent for name in self._ours} - {Path()}:
            with suppress(OSError):  # it holds other files
                (self._folder / parent).rmdir()
        for name, path in self.staged.items():
            (self._folder / name).parent.mkdir(exist_ok=True)
            path.rename(self._folder / name)
        write_json(self._manifest, {**EXPORT.header(), **facts, "files": [*self.staged]})


@contextmanager
def staged_export(folder: Path, job: str, facts: dict[str, Any], overwrite: bool) -> Iterator[Staging]:
    """Hold `folder`, and publish the files created in the block if it ends well."""
    with locked(folder), explained(folder), ExitStack() as files:
        staging = Staging(folder, files)
        if staging.previous.get("job", job) != job and not overwrite:
            raise BpeError(
                f"{folder} holds an export of other tokens or settings. "
                "Pass --overwrite to replace it, or pick another --out."
            )
        shutil.rmtree(staging.scratch, ignore_errors=True)
        staging.scratch.mkdir()
        try:
            yield staging
            staging.publish({**facts, "job": job})
        finally:
            shutil.rmtree(staging.scratch, ignore_errors=True)


def _is_name(name: object) -> bool:
    """Whether an export could have such a file. No other is deleted, whatever the manifest says."""
    shapes = r"(train/|val/)?(train|val|tokens_(train|val)_\d+)\.(bin|idx|ds(\.index|\.metadata)?)"
    return isinstance(name, str) and re.fullmatch(shapes, name) is not None
