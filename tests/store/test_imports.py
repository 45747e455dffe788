import subprocess
import sys

PROGRAM = """
import sys, bpe_scale
bpe_scale.train_tokenizer("a.txt", out="model", vocab_size=258, workers=1)
print(*sys.modules)
"""


def test_a_local_job_loads_nothing_that_only_buckets_or_dask_need(tmp_path):
    (tmp_path / "a.txt").write_text("the the")
    loaded = subprocess.check_output([sys.executable, "-c", PROGRAM], text=True, cwd=tmp_path).split()
    unneeded = "store.claims", "store.staged_files", "store.fetch", "store.block_cache", "runner.cluster"
    assert "bpe_scale.store.outputs" in loaded
    assert {*loaded}.isdisjoint(["pyarrow.fs", "distributed", *(f"bpe_scale.{name}" for name in unneeded)])
