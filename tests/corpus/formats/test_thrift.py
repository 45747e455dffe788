import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from bpe_scale.corpus.formats.parquet.headers import ColumnChunk, chunk_table
from bpe_scale.corpus.formats.parquet.thrift import ABSENT, paths, pick
from tests.corpus.corpora import mutations, save_table

FIELDS = [
    b"\x18\x02ab",  # 1: bytes
    b"\x19\x25\x02\x06",  # 2: the list [1, 3]
    b"\x17" + bytes(8),  # 3: a double
    b"\x1c\x11\x12\0",  # 4: a struct of true and false
    b"\x19\xf1\x10" + b"\1" * 16,  # 5: a long list of booleans
    b"\x19\0",  # 6: an empty list of no kind
    b"\x16" + b"\xff" * 9 + b"\1",  # 7: the least 64-bit integer
    b"\x05\x50\x03",  # 40: -2
    b"\x05\xc8\x01\x08",  # 100: 4
]
STRUCT = b"".join(FIELDS) + b"\0"

pytestmark = pytest.mark.kernels


def test_the_wanted_fields_are_found_among_others():
    length, values = pick(STRUCT + b"rest", paths("2", "4.1", "4.2", "40", "9"))
    assert (length, values.tolist()) == (len(STRUCT), [0b1010, 1, 0, -2, ABSENT])


def test_a_cut_struct_has_no_length_and_a_mutated_one_ends_inside_its_bytes():
    assert not any(pick(STRUCT[:end], paths("2"))[0] for end in range(len(STRUCT)))
    assert all(0 <= pick(mutated, paths("2"))[0] <= len(mutated) for mutated in mutations(STRUCT, 2000))


@pytest.mark.parametrize(
    "start", [b"\x1c" * 5000, b"\x19\xf5" + b"\xff" * 8 + b"\x7f", b"\x18" + b"\xff" * 8 + b"\x7f"]
)
def test_endless_nesting_and_lengths_are_refused(start):
    assert pick(start + bytes(6000), paths("1"))[0] == 0


def test_a_footers_chunks_are_those_that_arrow_sees(tmp_path):
    columns = {"when": pa.array(range(40), pa.timestamp("ms", "UTC")), "tags": [[{"a": 1.5}], []] * 20}
    table = pa.table(columns | {f"text{index}": ["ab" * index, None] * 20 for index in range(20)})
    path = save_table(tmp_path / "a.parquet", table, rows=2, use_dictionary=["text3"], write_page_index=True)
    metadata = pq.read_metadata(path)
    footer = path.read_bytes()[-8 - metadata.serialized_size :]
    for group, rows in enumerate(chunk_table(footer, 20, 22).tolist()):
        for column, row in enumerate(rows):
            ours, arrows = ColumnChunk(*row), metadata.row_group(group).column(column)
            assert ours[3:6] == (
                arrows.num_values,
                arrows.total_uncompressed_size,
                arrows.total_compressed_size,
            )
            assert ours.start == (arrows.dictionary_page_offset or arrows.data_page_offset)
            assert ours.encodings.bit_count() == len(arrows.encodings)
    with pytest.raises(OSError, match="footer"):
        chunk_table(footer, 19, 22)
