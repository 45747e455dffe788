"""Remake what tests/release holds the code to, with a release's own code.

    git worktree add ../release 68e1599
    python scripts/make_release_fixtures.py ../release

It writes the release's outputs to tests/fixtures/release-VERSION.tar.gz, and its flags and signatures
to release-VERSION.json.
"""

import argparse
import contextlib
import dataclasses
import json
import pickle
import shutil
import string
import sys
import tarfile
import tempfile
import tomllib
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

ROOT = Path(__file__).resolve().parent.parent
ODD = ["", "Naïve café, 日本語 and 🙂.\r\n", "One <|endoftext|> two </s> three"]


def write_inputs(folder: Path) -> list[str]:
    """Write corpus/ and a BERT vocab.txt, and return the corpus's documents."""
    samples = pq.read_table(ROOT / "data" / "sample-0.parquet")["text"].to_pylist()
    texts = [*ODD, *(text[:200] for text in samples[:16])]
    corpus = folder / "corpus"
    corpus.mkdir()
    for number in range(3):
        rows = [{"text": text, "title": text[:20]} for text in texts[3 * number : 3 * number + 3]]
        (corpus / f"a{number}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        pq.write_table(pa.table({"text": texts[9 + 3 * number :][:3]}), corpus / f"b{number}.parquet")
    (corpus / "c.txt").write_bytes(texts[18].encode())
    letters = string.ascii_lowercase + string.digits
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *string.punctuation, *letters]
    (folder / "vocab.txt").write_text("\n".join([*pieces, *(f"##{letter}" for letter in letters), ""]))
    return texts


def write_model_with_steps(folder: Path) -> None:
    """A tokenizer.json that sets what no trained one does, since each setting is part of a fingerprint."""
    model = json.loads((folder / "tokenizer" / "tokenizer.json").read_bytes())
    model["normalizer"] = {"type": "NFC"}
    model["pre_tokenizer"] = {"type": "ByteLevel", "add_prefix_space": True, "trim_offsets": False}
    model["model"]["ignore_merges"] = True
    mask = {"id": 400, "content": "<mask>", "lstrip": True, "normalized": True, "special": False}
    model["added_tokens"].append(model["added_tokens"][0] | mask)
    (folder / "with-steps.json").write_text(json.dumps(model))


def make_outputs() -> dict[str, Any]:
    """Fill the current folder, with answers.json for what the release reads from it. Return its surface."""
    from bpe_scale import TokenDataset, Tokenizer, evaluate_tokenizers
    from tests.release import scenario, surface

    documents = write_inputs(Path())
    with scenario.fixed_times():
        for output in scenario.COMMANDS:
            scenario.make(output)
    write_model_with_steps(Path())
    tokenizers = {name: Tokenizer.load(name) for name in scenario.TOKENIZERS}
    datasets = {name: TokenDataset(f"{scenario.HERE}/{name}") for name in ("tokens", "ranked-tokens")}
    pickled = {name: tokenizers[name] for name in ("mixed", "with-steps.json")} | datasets
    for name, value in (pickled | {"windows": datasets["tokens"].windows(16, 8)}).items():
        Path(f"{name}.pickle").write_bytes(pickle.dumps(value))
    answers = {name: surface.answers(each, scenario.TEXT) for name, each in tokenizers.items()}
    ids = {name: [row.tolist() for row in data] for name, data in datasets.items()}
    report = evaluate_tokenizers("corpus", ["tokenizer", "extended"])
    read = {"documents": documents, "tokenizers": answers, "ids": ids, "report": report}
    Path("answers.json").write_text(json.dumps(read))
    return describe_surface()


def describe_surface() -> dict[str, Any]:
    import bpe_scale
    from bpe_scale import settings
    from bpe_scale.__main__ import COMMANDS
    from tests.release import surface

    found: dict[str, Any] = {"names": bpe_scale.__all__, "members": surface.members()}
    found |= {
        "flags": {command: surface.flags(command) for command in COMMANDS},
        "keywords": {},
        "results": {},
    }
    kinds = filter(dataclasses.is_dataclass, vars(settings).values())
    defaults = {field.name: field.default for kind in kinds for field in dataclasses.fields(kind)}
    for command, (function, arguments) in surface.CALLS.items():
        names = [name for name in defaults if settings.flag_name(name) in found["flags"][command]]
        found["keywords"][command] = keywords = {name: defaults[name] for name in names}
        result = getattr(bpe_scale, function)(**keywords | arguments)
        found["results"][command] = [*result] if isinstance(result, dict) else None
        shutil.rmtree("new", ignore_errors=True)
    return found


def one_entry_a_line(value: Any, depth: int = 0) -> str:
    if (
        not isinstance(value, dict)
        or not any(isinstance(each, dict | list) for each in value.values())
        or depth > 2
    ):
        return json.dumps(value)
    lines = (
        f"{' ' * (depth + 1)}{json.dumps(key)}: {one_entry_a_line(value[key], depth + 1)}" for key in value
    )
    return "{\n" + ",\n".join(lines) + f"\n{' ' * depth}}}"


def anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid = member.gid = member.mtime = 0
    member.uname = member.gname = ""
    return member


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("checkout", type=Path, help="a folder that holds the release's source")
    checkout = parser.parse_args().checkout.resolve()
    version = tomllib.loads((checkout / "pyproject.toml").read_text())["project"]["version"]
    sys.path[:0] = [str(checkout), str(ROOT)]
    stem = ROOT / "tests" / "fixtures" / f"release-{version}"
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        Path(f"{stem}.json").write_text(one_entry_a_line(make_outputs()) + "\n")
        with tarfile.open(f"{stem}.tar.gz", "w:gz") as archive:
            for path in sorted(Path().iterdir()):
                archive.add(path, filter=anonymous)


if __name__ == "__main__":
    main()
