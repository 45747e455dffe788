"""These tests hold the code to release 0.1.0 (commit 68e1599), through its public names and commands alone.

scripts/make_release_fixtures.py made their fixtures with that release's code. When one of them fails, a
user's program or stored folder would too: mend the code, and leave the test and the fixtures as they are.
"""

import json
import os
import tarfile
from pathlib import Path

import pytest

from tests.release.scenario import HERE, fixed_times

ARCHIVE = Path(__file__).parents[1] / "fixtures" / "release-0.1.0.tar.gz"


@pytest.fixture
def released(tmp_path, monkeypatch):
    """Work in a copy of the release's outputs. Gives what the release read from them."""
    if not os.path.isdir(HERE):
        pytest.skip(f"this system has no {HERE}")
    with tarfile.open(ARCHIVE) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)  # Python 3.11.4 brought it
        archive.extractall(tmp_path)
    monkeypatch.chdir(tmp_path)
    with fixed_times():
        yield json.loads(Path("answers.json").read_bytes())
