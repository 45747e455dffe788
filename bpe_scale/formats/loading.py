"""Find a tokenizer's files, tell their format, and read them."""

import logging
import os
import re
from typing import Any

from bpe_scale.encoding.gc_pause import without_collections
from bpe_scale.errors import BpeError
from bpe_scale.forks import imported
from bpe_scale.formats import folder, hub
from bpe_scale.formats.checks import RESTORE, about, read_content, shown
from bpe_scale.formats.hf import tokenizer_json
from bpe_scale.formats.hf.scan import parse_scanning
from bpe_scale.formats.hf.steps import same_patterns
from bpe_scale.formats.transformers.config import CONFIG, NO_CONFIG, Config, read_config
from bpe_scale.model.model import Model
from bpe_scale.settings import PathLike
from bpe_scale.splitting.patterns import name_of
from bpe_scale.store.buckets import BucketPath, StoredPath, stored_path, unchanged
from bpe_scale.store.files import STATE, checksum, explained
from bpe_scale.store.tokenizer_outputs import has_unfinished_save

_FORMATS = (
    "a tokenizer.json, a SentencePiece .model, a vocab.json with its merges.txt, a tiktoken rank file, "
    "tekken.json, BERT's vocab.txt, ZBPE or bpe_results.pkl"
)
GPT2_NAMES = (("vocab.json", "merges.txt"), ("encoder.json", "vocab.bpe"))
_IN_A_FOLDER = (
    tokenizer_json.TOKENIZER,
    *(names[0] for names in GPT2_NAMES),
    "*.tiktoken",
    "tokenizer.model",
    "*.model",
    "*.zbpe",
    "bpe_results.pkl",
    folder.VOCAB,
    "tekken*.json",
)
_FIRST_PIECE = re.compile(rb"\n.\n.<\w+>", re.DOTALL)  # of a SentencePiece model, such as <unk>
_RANK_LINE = re.compile(rb"(?:\xef\xbb\xbf)?\s*[A-Za-z0-9+/]+=*[ \t]+\d+\s")
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*(@.+)?")
_JSON = re.compile(rb"(?:\xef\xbb\xbf|\xff\xfe|\xfe\xff)?[\s\0]*\{")

log = logging.getLogger(__name__)


def load_model(
    source: PathLike | BucketPath, patterns: tuple[str, ...] | None = None, bare: bool = False
) -> Model:
    """Read a folder or a file, here or in a bucket, or hf://owner/name.

    `patterns` is for formats that store none.
    `bare` leaves out what `Config.complete` adds. Stored token folders can hold that model's fingerprint.
    """
    if not isinstance(source, str | os.PathLike | BucketPath):
        raise BpeError(f"The tokenizer {shown(source)} is no path. Give a folder, a file or hf://owner/name.")
    name = str(source) if isinstance(source, BucketPath) else os.fspath(source)
    address = hub.ADDRESS.fullmatch(name)
    path = hub.download(address[1], address[2]) if address else stored_path(source, "--tokenizer")
    if isinstance(path, BucketPath):
        name = str(path)  # without its credentials
    with explained(path, "read"):
        if _HUB_NAME.fullmatch(name) and not path.exists() and not path.parent.exists():
            raise BpeError(f"There is no tokenizer at {name}. For a model on the hub, give hf://{name}.")
        file = _main_file(path)
        with unchanged(*_pair_of(file) or [file], file.parent / CONFIG, file.parent / folder.MANIFEST):
            model: Model = without_collections(lambda: _read(file, patterns, bare))
    if model.family.library == "sentencepiece" and (address or file != path):
        _reader("sentencepiece").check_class(read_config(file.parent), file)
    own = model.rules.patterns
    if patterns is not None and not same_patterns(patterns, own):
        raise BpeError(
            f"{name} stores its own pattern ({name_of(own) or shown(own)}), and another would "
            "change its ids. Leave out --pattern and --regex."
        )
    if model.family.library and not bare:
        log.warning(
            "%s: %s is not implemented, so this model runs on the %s library, which is slower.",
            *(name, model.family.lacking, model.family.library),
        )
    return model


def _main_file(path: StoredPath) -> StoredPath:
    if not path.exists():
        raise BpeError(
            f"There is no tokenizer at {path}. Train one, or give a folder, a file or hf://owner/name."
        )
    if not path.is_dir():
        return path
    if has_unfinished_save(path) and not (path / tokenizer_json.TOKENIZER).exists():
        raise BpeError(f"{path} is unfinished. Run its job again to finish it.")
    for name in _IN_A_FOLDER:
        found = sorted(file for file in path.glob(name) if not file.name.startswith("."))
        if len(found) > 1:
            raise BpeError(f"{path} holds {found[0].name} and {found[1].name}. Give one of the files.")
        if found:
            return found[0]
    if (path / STATE).is_dir():
        raise BpeError(f"{path} is unfinished or holds no tokenizer. Run its job again to finish it.")
    raise BpeError(f"{path} holds no tokenizer. Give a folder with {_FORMATS}.")


def _pair_of(path: StoredPath) -> tuple[StoredPath, StoredPath] | None:
    """GPT-2's two files, from the name of either. A prefix, as in gpt2-vocab.json, carries over."""
    for names in GPT2_NAMES:
        for name in names:
            if path.name.endswith(name):
                vocab, merges = (path.with_name(path.name.removesuffix(name) + other) for other in names)
                return vocab, merges
    return None


def _reader(format: str) -> Any:
    """Imported on first use: all of them together take longer to import than GPT-2 takes to load."""
    return imported(f"{__package__}.{format}")


def _read(path: StoredPath, patterns: tuple[str, ...] | None, bare: bool) -> Any:
    content, suffix = read_content(path), path.suffix.lower()
    if not content:
        raise BpeError(f"{path} is empty. {RESTORE}")
    if content.startswith(b"version https://git-lfs"):
        raise BpeError(f"{path} is a Git LFS pointer, not the file itself. Fetch it with `git lfs pull`.")
    if path.name.lower().endswith(folder.VOCAB):
        return _reader("bert").read(path, content)
    pair = _pair_of(path)
    if pair and (path == pair[1] or pair[1].exists()):
        return _reader("gpt2").read(*pair, patterns, bare)
    if content.startswith(b"ZBPE") or suffix == ".zbpe":
        with about(path):
            return _reader("zbpe").read(content, patterns)
    if content.startswith(b"\x80") or suffix in (".pkl", ".pickle"):
        with about(path):
            return _reader("pickled").read(content, patterns)
    if _FIRST_PIECE.match(content) or ("model" in path.name.split(".")[1:] and not _RANK_LINE.match(content)):
        config = read_config(path.parent) if path.name == "tokenizer.model" and not bare else NO_CONFIG
        with about(path):
            return _reader("sentencepiece").read(content, config)
    if _JSON.match(content) or suffix == ".json":
        digest = checksum(content)
        with about(path):
            document = parse_scanning(content) or tokenizer_json.parse(content)
        del content
        return _read_json(path, document, digest, bare)
    if _RANK_LINE.match(content) or suffix == ".tiktoken":
        return _reader("tiktoken.rank_file").read(path, content, patterns)
    if _reader("bert").is_vocabulary(path, content):
        return _reader("bert").read(path, content)
    raise BpeError(f"{path} is in no format that bpe_scale reads. Give {_FORMATS}.")


def _read_json(path: StoredPath, document: Any, digest: str, bare: bool) -> Any:
    if isinstance(document, dict) and "model" not in document and isinstance(document.get("vocab"), list):
        with about(path):
            return _reader("tiktoken.tekken").read(document)
    if not isinstance(document, dict) or not isinstance(document.get("model"), dict):
        pair = _pair_of(path)
        raise BpeError(
            f"{path}: It needs {pair[1].name} beside it. Put that file there."
            if pair
            else f"{path}: It holds no model. Give the folder, or {_FORMATS}."
        )

    def read(config: Config) -> Model:
        with about(path):
            return tokenizer_json.read_tokenizer(document, NO_CONFIG if bare else config)

    if path.name != tokenizer_json.TOKENIZER:  # the files beside it may be another model's
        return read(NO_CONFIG)
    return folder.read_folder(path.parent, digest, read)
