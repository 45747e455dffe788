"""The folder that `extend` writes for a BERT base.

vocab.txt, tokenizer_config.json and the job's other files
bpe_scale.json       written last: the other files' checksums, and the job's facts
.bpe_scale/saving    the job whose save has begun; gone when that save is done
"""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from bpe_scale.errors import BpeError
from bpe_scale.store.files import (
    checksum,
    explained,
    file_checksum,
    read_json,
    write_atomically,
    write_json,
)
from bpe_scale.store.outputs import Format, locked
from bpe_scale.tokenizer.families.wordpiece.words import Normalizing
from bpe_scale.tokenizer.formats import hf
from bpe_scale.tokenizer.formats.checks import about, field
from bpe_scale.tokenizer.formats.folder import MANIFEST, SAVING, warn_of_change, warn_of_leftovers
from bpe_scale.tokenizer.formats.vocab_txt import VOCAB

FORMAT = Format("wordpiece", 1, stem="bpe_scale")


def check_replaceable(folder: Path, overwrite: bool, job: str, also: Iterable[str] = ()) -> None:
    """A job may also replace what is left of its own save, since that was allowed when it began."""
    with explained(folder):
        if folder.exists() and not folder.is_dir():
            raise BpeError(f"{folder} is a file, and a vocabulary is a folder. Pick another --out.")
        with suppress(BpeError):
            overwrite = overwrite or read_json(folder / SAVING) == job
        names = VOCAB, hf.TOKENIZER, hf.CONFIG, MANIFEST, *also
        there = [name for name in names if (folder / name).exists()]
    if there and not overwrite:
        raise BpeError(
            f"{folder} already holds a different tokenizer ({', '.join(there)}). "
            "Pass --overwrite to replace it, or pick another --out."
        )


def stored_facts(folder: Path) -> dict[str, Any] | None:
    """What the job that finished this folder recorded; None if no job did, or a file has changed since."""
    with suppress(BpeError, OSError, KeyError, TypeError):
        manifest = FORMAT.read(folder / MANIFEST)
        names = {*manifest["files"], hf.TOKENIZER}
        found = {path.name: file_checksum(path) for path in folder.iterdir() if path.name in names}
        if found == manifest["files"] and not (folder / SAVING).exists():
            return dict(manifest["facts"])
    return None


def check_base(folder: Path) -> None:
    """Hold a folder of ours to its manifest before it serves as a base."""
    with explained(folder, "read"):
        if (folder / SAVING).exists():
            raise BpeError(f"{folder} is unfinished. Run its job again to finish it.")
        if not (folder / MANIFEST).is_file():
            return
        manifest = FORMAT.read(folder / MANIFEST)
        with about(folder / MANIFEST):
            checksums = field(manifest, "files", dict)
        for path in (folder / VOCAB, folder / hf.CONFIG):
            if not path.is_file() or file_checksum(path) != checksums.get(path.name):
                warn_of_change(path)


def save_folder(
    vocab: bytes,
    normalizing: Normalizing,
    folder: Path,
    overwrite: bool,
    facts: dict[str, Any],
    extra: Mapping[str, bytes],
) -> None:
    config = json.dumps({"tokenizer_class": "BertTokenizer", **normalizing.config()}, indent=2) + "\n"
    # vocab.txt is what makes a folder open, so it follows the files that go with it.
    files = {**extra, hf.CONFIG: config.encode(), VOCAB: vocab}
    with locked(folder), explained(folder):
        check_replaceable(folder, overwrite, facts["job"], extra)
        write_json(folder / SAVING, facts["job"])
        for name, content in files.items():
            write_atomically(folder / name, content)
        (folder / hf.TOKENIZER).unlink(missing_ok=True)  # transformers would read it in place of vocab.txt
        checksums = {name: checksum(content) for name, content in files.items()}
        write_json(folder / MANIFEST, {**FORMAT.header(), "files": checksums, "facts": facts})
        (folder / SAVING).unlink()
        warn_of_leftovers(folder)
