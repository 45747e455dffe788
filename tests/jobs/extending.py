"""What the tests of `extend` share."""

import json
import math
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from bpe_scale import extend_tokenizer

SAMPLE = Path(__file__).parents[2] / "data" / "sample-0.parquet"


def sample_texts(path=SAMPLE):
    return pq.read_table(path)["text"].to_pylist()


def shard(folder, texts):
    pq.write_table(pa.table({"text": pa.array(texts, pa.string())}), folder / "shard.parquet")
    return folder / "shard.parquet"


def extend(shards, base, out, **options):
    return extend_tokenizer(shards, base, out, **{"workers": 1} | options)


def listed(folder, name):
    """The entries of curve.json or pieces.json."""
    return json.loads((folder / f"{name}.json").read_bytes())["points" if name == "curve" else "tokens"]


def check_point(point, library, texts):
    """Work a point of the curve out again, from what the tokenizers library makes of the texts."""
    counts = Counter(id for text in texts for id in library.encode(text, add_special_tokens=False).ids)
    total = counts.total()
    score = math.fsum(count * math.log(count / total) for count in counts.values()) / len(texts)
    assert point["tokens"] == total
    assert point["score"] == pytest.approx(score, rel=1e-14)
    assert point["bytes_per_token"] == sum(len(text.encode()) for text in texts) / total
