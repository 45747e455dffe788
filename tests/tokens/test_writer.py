import struct
import tracemalloc

import numpy as np
import pytest

from bpe_scale import BpeError
from bpe_scale.store.files import describe_file
from bpe_scale.tokens.batch import TokenBatch
from tests.tokens.folders import as_batch, write_tokens


@pytest.mark.parametrize(("dtype", "code"), [("uint32", "I"), ("uint16", "H")])
def test_batches_join_into_little_endian_ids_and_offsets(tmp_path, dtype, code):
    batches = [as_batch([[1, 65535], []]), as_batch([]), as_batch([[]]), as_batch([[3], [4, 5]])]
    receipt = write_tokens(tmp_path / "a", dtype, batches)
    assert (tmp_path / "a.bin").read_bytes() == struct.pack(f"<5{code}", 1, 65535, 3, 4, 5)
    assert (tmp_path / "a.offsets").read_bytes() == struct.pack("<6Q", 0, 2, 2, 2, 3, 5)
    files = {suffix: describe_file(tmp_path / f"a{suffix}") for suffix in (".bin", ".offsets")}
    assert receipt == {"documents": 5, "tokens": 5, "files": files}


def test_a_task_that_fails_leaves_no_file(tmp_path):
    def batches():
        yield as_batch([[1]])
        raise BpeError("a bad record")

    with pytest.raises(BpeError, match="a bad record"):
        write_tokens(tmp_path / "a", "uint16", batches())
    assert not list(tmp_path.iterdir())


def test_ids_are_neither_copied_nor_kept(tmp_path):
    batch = TokenBatch(np.ones(1 << 18, np.uint32), np.array([1 << 18]))
    tracemalloc.start()
    write_tokens(tmp_path / "a", "uint32", [batch] * 8)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < batch[0].nbytes / 2
