import runpy
import sys
from pathlib import Path

import pyarrow.parquet as pq

ROOT = Path(__file__).parent.parent.parent


def test_the_sample_shards_are_what_their_script_writes(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["make_data.py", "--out", str(tmp_path)])
    runpy.run_path(str(ROOT / "scripts" / "make_data.py"), run_name="__main__")
    assert pq.read_table(tmp_path) == pq.read_table(ROOT / "data")
