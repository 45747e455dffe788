"""Check every file of a token folder against its manifest."""

from typing import Any

from bpe_scale.errors import BpeError
from bpe_scale.forks import no_fork
from bpe_scale.jobs.options import VerifyOptions
from bpe_scale.progress import progress_bar
from bpe_scale.store.buckets import StoredPath, stored_path
from bpe_scale.store.files import is_intact
from bpe_scale.store.outputs import checking_manifest, read_manifest
from bpe_scale.tokens.layout import holds_parquet
from bpe_scale.tokens.read.manifest import REMEDY, read_layout
from bpe_scale.tokens.read.stream import read_lengths, read_values

SHOWN_FAULTS = 20


def verify_tokens(options: VerifyOptions) -> dict[str, Any]:
    """Return the command's summary, or raise a `BpeError` that names the files that fail."""
    if holds_parquet(folder := stored_path(options.tokens, "--tokens").absolute()):
        return _verify_parquet(folder, options.quiet)
    layout = read_layout(options.tokens)
    tasks, faults = layout.tasks, []
    files = [file for task in tasks for file in (*task.files, task.kept) if file]
    total = sum(file.size for file in files)
    with progress_bar("verifying", total, options.quiet) as advance:
        for task in tasks:
            others = [read_values(file) for file in (task.mask, task.kept) if file]
            for steps in read_values(task.ids, vocab_size=layout.vocab_size), read_lengths(task), *others:
                try:
                    for values in steps:
                        advance(values.nbytes)
                except BpeError as error:
                    faults.append(str(error).removesuffix(REMEDY).rstrip())
    _require_none(faults, len(files))
    documents = sum(task.documents for task in tasks)
    ids = sum(task.tokens for task in tasks)
    return {"verified": str(layout.folder), "files": len(files), "documents": documents, "tokens": ids}


def _verify_parquet(folder: StoredPath, quiet: bool) -> dict[str, Any]:
    """Readers take every file that is there, so one that the manifest lacks is a fault too."""
    with no_fork():
        from bpe_scale.tokens.write.parquet_folder import PARQUET
    tasks = read_manifest(folder, PARQUET)["tasks"]
    with checking_manifest(folder):
        files = {task["name"] + suffix: entry for task in tasks for suffix, entry in task["files"].items()}
        rows, ids = (sum(task[field] for task in tasks) for field in ("rows", "tokens"))
    found = {path.name for path in folder.glob("*.parquet") if not path.name.startswith(PARQUET.stem)}
    faults = [f"{folder / name} is not in the manifest. Remove it." for name in sorted(found - {*files})]
    with progress_bar("verifying", sum(entry["bytes"] for entry in files.values()), quiet) as advance:
        for name, entry in files.items():
            if not is_intact(folder / name, entry):
                cause = "is damaged: its checksum is not the manifest's" if name in found else "is missing"
                faults.append(f"{folder / name} {cause}.")
            advance(entry["bytes"])
    _require_none(faults, len(found | {*files}))
    return {"verified": str(folder), "files": len(files), "documents": rows, "tokens": ids}


def _require_none(faults: list[str], files: int) -> None:
    if faults:
        verdict = f"{len(faults):,} of {files:,} files failed the check. {REMEDY}"
        raise BpeError("\n".join([*faults[:SHOWN_FAULTS], verdict]))
