import os

from bpe_scale.store import cache


def test_the_least_recently_used_entries_of_a_kind_go_at_the_limit(tmp_path, monkeypatch):
    monkeypatch.setenv("BPE_SCALE_CACHE", str(tmp_path))
    (tmp_path / "pattern-notes.txt").write_bytes(bytes(9000))
    for age, name in enumerate(["kernel-a", "pattern-a", "pattern-b"]):
        cache.cached(name, lambda: bytes(1000), limit=2 * cache.PAGE)
        os.utime(tmp_path / f"{name}.cached", (age, age))
    assert cache.cached("pattern-a", lambda: b"made again") == bytes(1000)
    cache.cached("pattern-c", lambda: bytes(1000), limit=2 * cache.PAGE)
    assert {path.stem for path in tmp_path.iterdir()} == {
        "kernel-a",
        "pattern-a",
        "pattern-c",
        "pattern-notes",
    }
