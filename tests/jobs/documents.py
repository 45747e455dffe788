"""Small corpora for the tests of whole jobs."""

import functools
import random

import pyarrow as pa
import pyarrow.parquet as pq

from tests.conftest import ROOT

DATA = ROOT / "data"


@functools.cache
def sample():
    """The documents of data/."""
    return [
        text for path in sorted(DATA.glob("*.parquet")) for text in pq.read_table(path)["text"].to_pylist()
    ]


def write_shards(folder, *shards, **options):
    folder.mkdir(parents=True, exist_ok=True)
    for number, texts in enumerate(shards):
        pq.write_table(
            pa.table({"text": pa.array(texts, pa.string())}), folder / f"{number}.parquet", **options
        )
    return folder


def dna(count, length, seed=0):
    draw, letters = random.Random(seed), bytes(b"ACGT"[byte % 4] for byte in range(256))
    return [draw.randbytes(length).translate(letters).decode() for _ in range(count)]
