"""NAME.bpe_scale.json: the pattern and special tokens of a file whose format has no place for them."""

from typing import Any, NamedTuple

from bpe_scale.encoding.families.byte_bpe import ByteBPE
from bpe_scale.errors import BpeError
from bpe_scale.formats.checks import RESTORE, about, check_ids, family_of, field, shown, utf8, with_ids_around
from bpe_scale.formats.hf import tokenizer_json
from bpe_scale.formats.transformers.config import Config
from bpe_scale.model.model import Model
from bpe_scale.model.rules import AddedToken, Rules
from bpe_scale.settings import PatternOptions
from bpe_scale.splitting.patterns import name_of, resolve
from bpe_scale.store.buckets import StoredPath
from bpe_scale.store.files import checksum, json_bytes, sealed
from bpe_scale.store.outputs import Format

FORMAT = Format("sidecar", 1)


class Sidecar(NamedTuple):
    rules: Rules
    roles: dict[str, Any]  # as in tokenizer_config.json, and `metadata.around`

    def with_roles(self, model: Model) -> Model:
        members = {name: value for name, value in self.roles.items() if name not in ("before", "after")}
        before, after = field(self.roles, "before", list, []), field(self.roles, "after", list, [])
        return Config(members).with_roles(with_ids_around(model, before, after))


def path_of(path: StoredPath) -> StoredPath:
    return path.with_name(f"{path.name}.bpe_scale.json")


def plain_lines(content: bytes) -> bytes:
    """A text file without what editors and version control add: a BOM, carriage returns."""
    content = content.removeprefix(b"\xef\xbb\xbf")
    return content.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in content else content


def check_plain(model: Model) -> None:
    """Refuse what the libraries that own these formats cannot be told."""
    family_of(model, ByteBPE)
    rules = model.rules
    steps = {
        "normalizes text to NFC": rules.nfc,
        "adds a prefix space": rules.prefix_space is not None,
        "splits text in several steps": len(rules.patterns) > 1 or rules.byte_patterns,
    }
    causes = [cause for cause, applies in steps.items() if applies] + [
        f"has the added token {shown(token.text)}, which is not special or has a matching option"
        for token in rules.added
        if not token.special or token.lstrip or token.rstrip or token.single_word
    ]
    if causes:
        raise BpeError(
            f"The model {causes[0]}. This format cannot say so, and ids would change. Use --to hf."
        )


def special_ids(model: Model) -> dict[str, int]:
    return {token.text: token.id for token in sorted(model.rules.added, key=lambda token: token.id)}


def write(model: Model, *contents: bytes) -> bytes:
    """The sidecar of files with these contents."""
    members = {
        **FORMAT.header(),
        "checksum": _checksum(contents),
        "patterns": model.rules.patterns,
        "special": [{"text": t.text, "id": t.id, "normalized": t.normalized} for t in model.rules.added],
        "roles": tokenizer_json.roles(model),
    }
    return json_bytes(sealed(members))


def read(beside: StoredPath, *contents: bytes) -> Sidecar | None:
    if not (path := path_of(beside)).is_file():
        return None
    members = FORMAT.read(path)
    with about(path):
        if members.get("checksum") != _checksum(contents):
            raise BpeError(f"It was written for another {beside.name}. Convert again, or delete it.")
        patterns = tuple(field(members, "patterns", list))
        added = tuple(
            AddedToken(
                field(entry, "text", str),
                field(entry, "id", int),
                normalized=field(entry, "normalized", bool),
            )
            for entry in field(members, "special", list)
        )
        check_ids([token.id for token in added])
        texts, ids = {token.text for token in added if utf8(token.text)}, {token.id for token in added}
        if [*map(type, patterns)] not in ([], [str]) or not len(texts) == len(ids) == len(added):
            raise BpeError(f"Its pattern is no text, or a special token is empty or repeated. {RESTORE}")
        if not name_of(patterns):
            patterns = resolve(PatternOptions(regex=patterns[0])) or ()
        return Sidecar(Rules(patterns, added), field(members, "roles", dict))


def _checksum(contents: tuple[bytes, ...]) -> str:
    return checksum(b"\n".join(plain_lines(content).strip() for content in contents))
