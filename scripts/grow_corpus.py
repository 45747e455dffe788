"""Write several copies of a Parquet corpus, each with chunks of its own, to test how jobs scale.

    python scripts/grow_corpus.py corpus/mix corpus/mix10 --times 10

Copy k moves the last letter of every word of seven or more ASCII letters k places down the alphabet.
"""

import argparse
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

LONG_WORD = 7


def long_word_ends(data: np.ndarray) -> np.ndarray:
    letter = (data | 32) - np.uint8(ord("a")) < 26
    ends = letter & ~np.roll(letter, -1)
    for back in range(1, LONG_WORD):
        ends &= np.roll(letter, back)
    return np.flatnonzero(ends)


def shifted(texts: pa.Array, ends: np.ndarray, shift: int) -> pa.Array:
    validity, offsets, data = texts.buffers()
    data = np.frombuffer(data, np.uint8).copy()
    data[ends] = data[ends] & 0xE0 | ((data[ends] & 31) - 1 + shift) % 26 + 1
    return pa.Array.from_buffers(texts.type, len(texts), [validity, offsets, pa.py_buffer(data)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--times", type=int, default=10, choices=range(1, 27), metavar="N")
    flags = parser.parse_args()
    flags.out.mkdir(parents=True)
    for path in sorted(flags.source.glob("*.parquet")):
        file = pq.ParquetFile(path)
        texts = file.read(["text"])["text"].combine_chunks()
        ends, rows = (
            long_word_ends(np.frombuffer(texts.buffers()[2], np.uint8)),
            file.metadata.row_group(0).num_rows,
        )
        for copy in range(flags.times):
            table = pa.table({"text": shifted(texts, ends, copy)})
            pq.write_table(table, flags.out / f"{copy:02}-{path.name}", row_group_size=rows)


if __name__ == "__main__":
    main()
