"""What an output means to a user, read through the public names alone."""

import json
from pathlib import Path

import pyarrow.parquet as pq

from bpe_scale import TokenDataset, Tokenizer, train_tokenizer, verify_tokens
from tests.release.scenario import STACKS, TEXT
from tests.release.surface import answers


def files(folder, *but):
    """By name: the content of those that other programs read."""
    paths = (path for path in Path(folder).rglob("*") if path.is_file() and ".bpe_scale" not in path.parts)
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths if path.name not in but}


def extension(folder):
    curve, pieces = (json.loads(Path(folder, f"{name}.json").read_bytes()) for name in ("curve", "pieces"))
    points = [{name: value and round(value, 8) for name, value in point.items()} for point in curve["points"]]
    return curve | {"points": points}, pieces


def meaning(output, path):
    """All that a user can tell about the output at `path`, short of how it is cut into files."""
    if output.endswith("tokens"):
        verify_tokens(path)
        return TokenDataset(path).dtype, [row.tolist() for row in TokenDataset(path)]
    if output.endswith("counts"):
        return train_tokenizer(counts=[path], vocab_size=2000, min_frequency=1, workers=1).vocab
    if output == "shards":
        return [pq.read_table(part).to_pylist() for part in sorted(Path(path).glob("*.parquet"))]
    if output in STACKS:
        return files(path, "export.json")
    if output == "wordpiece":
        return Path(path, "vocab.txt").read_bytes(), extension(path)
    if output == "report.html":
        return Path(path).read_text().rstrip().endswith("</html>")
    loaded = answers(Tokenizer.load(path), TEXT)
    return loaded, Path(path).is_file() and Path(path).read_bytes(), output == "extended" and extension(path)
