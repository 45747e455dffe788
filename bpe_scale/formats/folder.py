"""Our tokenizer folder: Hugging Face's two files, and a manifest for what they cannot hold.

    tokenizer.json, tokenizer_config.json
    bpe_scale.json       written last: the other files' checksums, the job's facts, each merge's count,
                         and the model's configuration, which a save that is cut short must not lose

The manifest counts only while tokenizer.json has the checksum that it states. Otherwise the folder is
read as any other from Hugging Face. A model that no tokenizer.json holds has a tokenizer.model in its place,
and an extended BERT has a vocab.txt.
"""

import dataclasses
import json
import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from bpe_scale.errors import BpeError
from bpe_scale.formats import neighbors
from bpe_scale.formats.checks import RESTORE, about, field, read_content, with_ids_around
from bpe_scale.formats.hf import tokenizer_json
from bpe_scale.formats.hf.steps import same_patterns
from bpe_scale.formats.hf.vocabulary import added_tokens_decoder
from bpe_scale.formats.transformers import metadata
from bpe_scale.formats.transformers.config import (
    CONFIG,
    LEGACY,
    NO_CONFIG,
    Config,
    read_json_config,
    read_templates,
)
from bpe_scale.model.model import Model
from bpe_scale.store.buckets import StoredPath
from bpe_scale.store.files import (
    SEAL,
    checksum,
    explained,
    file_checksum,
    fingerprint,
    json_bytes,
    read_json,
    sealed,
)
from bpe_scale.store.outputs import Format
from bpe_scale.store.tokenizer_outputs import TokenizerOutput, checksums_of, has_unfinished_save

FORMAT = Format("tokenizer", 1, stem="bpe_scale")
BERT_FORMAT = Format("wordpiece", 1, stem="bpe_scale")
MANIFEST, MODEL, VOCAB = f"{FORMAT.stem}.json", "tokenizer.model", "vocab.txt"

log = logging.getLogger(__name__)


def check_replaceable(folder: StoredPath, overwrite: bool) -> None:
    """The quick refusal before a long job, whose result is not known yet."""
    TokenizerOutput(folder, FORMAT).check_replaceable(overwrite, (tokenizer_json.TOKENIZER, CONFIG))


def check_saveable(model: Model, folder: StoredPath) -> None:
    """The same, for a result that has this model's steps, special tokens and chat template."""
    with about(f"Cannot write {folder}"):
        tokenizer_json.check_writable(model)
    with explained(folder):
        neighbors.check_neighbors(folder, model)


def stored_facts(folder: StoredPath, format: Format = FORMAT) -> dict[str, Any] | None:
    """What the job that finished this folder recorded; None if no job did, or a file has changed since."""
    manifest = _intact_manifest(TokenizerOutput(folder, format))
    return manifest["facts"] if manifest else None


def save_folder(
    model: Model,
    folder: StoredPath,
    overwrite: bool,
    facts: Mapping[str, Any] = {},
    extra: Mapping[str, bytes] = {},
) -> None:
    """`extra` is further files, by name."""
    check_replaceable(folder, overwrite=True)
    check_saveable(model, folder)
    # tokenizer.json is what makes a folder open, so it follows the files that go with it.
    with about(f"Cannot write {folder}"):
        config = tokenizer_json.write_config(model, list_added=neighbors.has_legacy_files(folder))
        files = {**extra, CONFIG: config, tokenizer_json.TOKENIZER: tokenizer_json.write_tokenizer(model)}
    checksums = checksums_of(files)
    manifest = {
        **FORMAT.header(),
        "files": checksums,
        "size": len(files[tokenizer_json.TOKENIZER]),
        "facts": dict(facts),
        "patterns": model.rules.patterns,
        **({"library": True} if model.family.library else {}),
        "roles": metadata.roles(model),
        **({"config": model.metadata.config} if model.metadata.config else {}),
        **metadata.around(model),
        "counts": [*model.counts],
    }
    output = TokenizerOutput(folder, FORMAT, fingerprint(checksums))
    with output.locked():
        old = _intact_manifest(output)
        same = old and checksums.items() <= old["files"].items() and manifest["counts"] in ([], old["counts"])
        if old and same and not facts:
            output.clear(keep={*old["files"]})
            return  # the same model, and the manifest that is there says more about it
        output.save(files, _sealed_lines(manifest), overwrite)
    if model.metadata.left_out:
        log.warning("%s leaves out %s.", folder, ", ".join(model.metadata.left_out))


def _sealed_lines(manifest: dict[str, Any]) -> bytes:
    """`sealed(manifest)` as JSON, a member on each line. The counts are long, so each is dumped only once."""
    members = [f"{json.dumps(name)}: {json.dumps(value)}" for name, value in manifest.items()]
    seal = checksum(f"{{{', '.join(members)}}}".encode())
    return ("{\n " + ",\n ".join([*members, f'"{SEAL}": "{seal}"']) + "\n}\n").encode()


def read_folder(folder: StoredPath, content_checksum: str, read: Callable[[Config], Model]) -> Model:
    """`read` gives the model of the folder's tokenizer.json, under the config that goes with it."""
    manifest, saving = read_manifest(folder, FORMAT), has_unfinished_save(folder)
    if manifest is None or manifest["files"].get(tokenizer_json.TOKENIZER) != content_checksum:
        if manifest and not saving:
            report_change(folder / tokenizer_json.TOKENIZER, manifest.get("size"))
        config = read_json_config(folder)
        return config.with_roles(read(config))
    # During a save, tokenizer_config.json can be the next model's.
    beside = folder / CONFIG
    edited = not saving and beside.is_file() and file_checksum(beside) != manifest["files"].get(CONFIG)
    if edited and (config := read_json_config(folder)).members:
        model = config.with_roles(read(config))
    else:
        _warn_of_leftovers(folder)
        model, templates = Config(manifest["roles"]).with_roles(read(NO_CONFIG)), read_templates(folder)
        members = field(manifest, "config", dict, {}) | ({"chat_template": templates} if templates else {})
        model = dataclasses.replace(model, metadata=model.metadata._replace(config=members))
    patterns, counts = tuple(manifest["patterns"]), manifest["counts"]
    if manifest.get("library") is True:  # it knew no patterns then, and a later release may run it itself
        patterns = model.rules.patterns
    with about(folder / MANIFEST):
        if len(counts) > len(model.merges) or not same_patterns(patterns, model.rules.patterns):
            raise BpeError(
                f"It does not describe the {tokenizer_json.TOKENIZER} beside it. Delete it, or restore it."
            )
        before = field(manifest, "before", list, [*model.before])
        model = with_ids_around(model, before, field(manifest, "after", list, [*model.after]))
    rules = dataclasses.replace(model.rules, patterns=patterns)
    return dataclasses.replace(model, rules=rules, counts=counts)


def report_change(path: StoredPath, size: object = None) -> None:
    """Of a file that fails its checksum. Damage keeps the `size` that it had, and edits seldom do."""
    message = (
        f"{path} is not as bpe_scale wrote it. If you changed it on purpose, delete the {MANIFEST} beside "
        "it; if not, restore it."
    )
    if path.is_file() and path.stat().st_size == size:
        raise BpeError(message)
    log.warning("%s", message)


def _warn_of_leftovers(folder: StoredPath) -> None:
    """Files that were put there after the save."""
    for path in (folder / name for name in LEGACY if (folder / name).exists()):
        if (folder / CONFIG).is_file() and b'"added_tokens_decoder"' in read_content(folder / CONFIG):
            return
        log.warning(
            "%s is no part of the tokenizer that bpe_scale wrote there, but transformers would read it. "
            "Delete it.",
            path,
        )


def read_manifest(folder: StoredPath, format: Format) -> dict[str, Any] | None:
    """None too for that of the other format, as when transformers saves a tokenizer.json by our vocab.txt."""
    if not (path := folder / MANIFEST).is_file():
        return None
    manifest, other = read_json(path), BERT_FORMAT if format == FORMAT else FORMAT
    if isinstance(manifest, dict) and manifest.get("format") == other.header()["format"]:
        return None
    return _checked(format.checked(manifest, path), path, format)


def _checked(manifest: dict[str, Any], path: StoredPath, format: Format) -> dict[str, Any]:
    with about(path):
        for name in ("files", "facts"):
            field(manifest, name, dict)
        if format == FORMAT:
            field(manifest, "roles", dict)
            field(manifest, "config", dict, {})
            for name, kind in (("patterns", str), ("counts", int)):
                if {*map(type, field(manifest, name, list))} - {kind}:
                    raise BpeError(f'"{name}" holds a value of the wrong kind. {RESTORE}')
    return manifest


def _intact_manifest(output: TokenizerOutput) -> dict[str, Any] | None:
    with suppress(BpeError):
        if manifest := output.intact_manifest():
            return _checked(manifest, output.manifest_path, output.format)
    return None


def save_model(model: Model, path: StoredPath, overwrite: bool) -> None:
    """Save a model of any family in the kind of folder that holds it."""
    save = _save_sentencepiece if model.family.library == "sentencepiece" else save_folder
    save(model, path, overwrite)


def _save_sentencepiece(model: Model, path: StoredPath, overwrite: bool) -> None:
    """No tokenizer.json can hold such a model exactly. It loads as any folder with a tokenizer.model does."""
    sides = [role for role, ids in (("bos", model.before), ("eos", model.after)) if ids]
    config = {
        **metadata.kept_members(model.metadata.config, model),
        **metadata.roles(model),
        "tokenizer_class": "SentencePieceBackend",  # the other classes of transformers convert the model
        "add_bos_token": bool(model.before),
        "add_eos_token": bool(model.after),
        "special_tokens_pattern": "_".join(sides) or "none",  # what that class reads in place of those two
        "added_tokens_decoder": added_tokens_decoder(model.rules.added),
    }
    members = {"facts": {}, "patterns": [], "roles": metadata.roles(model), "counts": []}
    files = {CONFIG: tokenizer_json.config_bytes(config), MODEL: model.family.content}
    save_other(path, FORMAT, files, members, overwrite)


def save_other(
    folder: StoredPath, format: Format, files: dict[str, bytes], members: dict[str, Any], overwrite: bool
) -> None:
    """Files whose vocabulary, the last, is no tokenizer.json, and a manifest with those members."""
    check_replaceable(folder, overwrite=True)
    neighbors.check_without_tokenizer_json(folder, [*files][-1])
    neighbors.check_templates(folder, json.loads(files[CONFIG]).get("chat_template"))
    manifest = {**format.header(), "files": checksums_of(files), **members}
    output = TokenizerOutput(folder, format, fingerprint(manifest))
    with output.locked():  # transformers would read a tokenizer.json in place of that vocabulary
        output.save(files, json_bytes(sealed(manifest)), overwrite, absent=[tokenizer_json.TOKENIZER])
