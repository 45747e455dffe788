import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pyarrow.fs
import pytest

from bpe_scale import BpeError
from bpe_scale.corpus.discovery.find import find_shards
from bpe_scale.store import remote
from tests.corpus.corpora import read, save_documents


@pytest.fixture
def stores(tmp_path, monkeypatch):
    """Folders that stand in for stores, by the URI of each one's root."""
    roots = {}
    systems = SimpleNamespace(from_uri=lambda store: (pyarrow.fs.LocalFileSystem(), str(roots[store])))
    monkeypatch.setattr(pyarrow.fs, "FileSystem", systems)

    def add(store, texts):
        roots[store] = tmp_path / str(len(roots))
        os.utime(save_documents(roots[store] / "a.jsonl", texts), (0, 0))

    return add


def test_azure_containers_are_told_apart_and_their_passwords_stay_out_of_names(stores):
    stores("abfs://english@host", ["one"])
    stores("abfs://german:secret@host", ["ein"])
    uris = ["abfs://english@host/a.jsonl", "abfs://german:secret@host/a.jsonl"]
    assert read(uris) == [b"one", b"ein"]
    assert [shard.name for shard in find_shards(uris)] == [uri.replace(":secret", "") for uri in uris]


def test_one_path_under_two_sets_of_options_is_two_files_unless_size_and_time_agree(stores, caplog):
    for option, text in ("a", "one"), ("b", "other"), ("c", "one"):
        stores(f"s3://bucket?option={option}", [text])
    assert read([f"s3://bucket/a.jsonl?option={option}" for option in "abc"]) == [b"one", b"other"]
    assert "read once" in caplog.text


@pytest.mark.parametrize("query", ["?download=true", "?X-Signature=a/b&Expires=1"])
def test_the_query_of_a_web_address_stays_at_its_end(tmp_path, query):
    content, asked = save_documents(tmp_path / "a.parquet", ["a", "b"]).read_bytes(), set()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.add(self.path)
            first, last = self.headers.get("Range", f"0-{len(content)}").removeprefix("bytes=").split("-")
            body = content[int(first) : int(last) + 1]
            self.send_response(206 if "Range" in self.headers else 200)
            self.send_header("Content-Length", len(body))
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            address = f"http://127.0.0.1:{server.server_port}/data/a.parquet"
            assert read(address + query) == [b"a", b"b"]
            assert [shard.name for shard in find_shards(address + query)] == [address]
        finally:
            server.shutdown()
    assert asked == {f"/data/a.parquet{query}"}


def test_a_forked_worker_does_not_enter_its_parents_java(monkeypatch):
    monkeypatch.setattr(pyarrow.fs, "FileSystem", SimpleNamespace(from_uri=lambda uri: ("client", "")))
    monkeypatch.setattr(remote, "_first_process", {})
    assert remote._connect.__wrapped__("hdfs://host", 1) == ("client", "/")
    with pytest.raises(BpeError, match="--workers 1"):
        remote._connect.__wrapped__("hdfs://host", 2)


def test_absolute_paths_need_no_working_folder(tmp_path, monkeypatch):
    path = save_documents(tmp_path / "data/a.jsonl", ["a"])
    (tmp_path / "gone").mkdir()
    monkeypatch.chdir(tmp_path / "gone")
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "gone").rmdir()
    for shards in path, path.parent, f"{tmp_path}/*/*.jsonl", "~/data/*", f"{tmp_path.as_uri()}/data/*":
        assert read(shards) == [b"a"]
    with pytest.raises(BpeError, match="data is relative, and the working folder has been deleted"):
        read("data")
