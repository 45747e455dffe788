"""Stored folders read from an S3 server on loopback, which local folders are copied to."""

import multiprocessing
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import bpe_scale
from bpe_scale import BpeError, Samples, TokenDataset, Tokenizer
from bpe_scale.formats import loading
from bpe_scale.store import fetch, remote
from bpe_scale.store.buckets import for_each, stored_path
from bpe_scale.tokens.read import fetched
from bpe_scale.training.stored_counts import _split
from tests.tokens.folders import make_folder

SECRET = "not-a-real-secret"
QUIET = {"workers": 1, "quiet": True}
BLOCK = 4096


@pytest.fixture(scope="module")
def uri(tmp_path_factory):
    folder = tmp_path_factory.mktemp("s3")
    (folder / "faults").touch()
    command = [sys.executable, Path(__file__).parents[1] / "jobs/s3_server.py", folder]
    with (
        pytest.MonkeyPatch.context() as patch,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server,
    ):
        for name in [*os.environ]:
            if name.startswith("AWS_") or name.lower().endswith("_proxy"):
                patch.delenv(name)
        endpoint = f"127.0.0.1:{int(server.stdout.readline())}"
        for name, value in {
            "EC2_METADATA_DISABLED": "true",
            "REGION": "us-east-1",
            "ACCESS_KEY_ID": "test",
            "SECRET_ACCESS_KEY": "from-the-environment",
            "CONFIG_FILE": os.devnull,
            "SHARED_CREDENTIALS_FILE": os.devnull,
            "ENDPOINT_URL": f"http://{endpoint}",
        }.items():
            patch.setenv(f"AWS_{name}", value)
        patch.setattr(remote, "RETRY_PAUSES", (0, 0))
        options = f"region=us-east-1&scheme=http&endpoint_override={endpoint}"
        system, _ = remote.resolve(stored_path(f"s3://bucket?{options}&allow_bucket_creation=true").file)
        system.create_dir("bucket")
        yield lambda key: f"s3://test:{SECRET}@bucket/{key}?{options}"


@pytest.fixture
def blocks(tmp_path, monkeypatch):
    """An empty cache, with small blocks and pages."""
    monkeypatch.setattr("bpe_scale.store.block_cache.cache_folder", lambda: tmp_path / "cache")
    monkeypatch.setattr(fetch, "BLOCK_BYTES", BLOCK)
    monkeypatch.setattr(fetched, "PAGE", 16)
    return tmp_path / "cache/blocks"


@pytest.fixture
def gets(monkeypatch):
    """The size of each ranged read."""
    sizes, real = [], remote.RemoteFile._fetch
    monkeypatch.setattr(
        remote.RemoteFile, "_fetch", lambda file, size: sizes.append(size) or real(file, size)
    )
    return sizes


def upload(folder, address):
    target = stored_path(address)
    files = [path for path in folder.iterdir() if path.is_file()]
    for_each(target, lambda path: (target / path.name).upload(path), files)
    return address


def random_folder(folder, seed, documents=90, **options):
    random = np.random.default_rng(seed)
    lengths = random.choice([0, 0, 1, 5, 40, 300], (2, documents))
    parts = [[random.integers(2, 1000, length).tolist() for length in part] for part in lengths]
    return make_folder(folder, [parts[0], [], parts[1]], eos=1, **options)


def as_lists(samples):
    return [[values.tolist() for values in sample.values()] for sample in samples]


def test_documents_masks_and_samples_equal_the_local_ones(uri, blocks, tmp_path):
    folder = random_folder(tmp_path / "tokens", 0, learned=lambda ids: ids % 3 > 0)
    address = upload(folder, uri("equal"))
    near, far = TokenDataset(folder), TokenDataset(address)
    assert [ids.tolist() for ids in far] == [ids.tolist() for ids in near]
    assert all((far.mask(index) == near.mask(index)).all() for index in range(len(near)))
    for pack, length in ("stream", 7), ("stream", 2000), ("whole", 64):
        ours, local = (Samples(path, length, pack=pack, too_long="split") for path in (address, folder))
        assert ours.collate and local.collate
        assert as_lists(ours) == as_lists(local)


def test_only_what_is_used_is_fetched_and_only_once(uri, blocks, gets, tmp_path):
    address = upload(make_folder(tmp_path / "tokens", [[[7] * 50_000, [8, 9]]]), uri("once"))
    for _ in range(2):
        assert TokenDataset(address)[1].tolist() == [8, 9]
        assert gets == [3 * 8, 50_002 * 4 % BLOCK]


def test_a_changed_object_is_never_served_from_the_cache(uri, blocks, tmp_path):
    address = upload(make_folder(tmp_path / "tokens", [[[7] * 1024, [7] * 1024]]), uri("changed"))
    opened = TokenDataset(address)
    assert opened[0][0] == 7
    stored_path(address).glob("*.bin")[0].write_bytes(np.full(2048, 8, "<u4").tobytes())
    assert TokenDataset(address)[0][0] == 8
    with pytest.raises(BpeError, match="was replaced after it was opened"):
        opened[1]
    with pytest.raises(BpeError, match="checksum is not the manifest's"):
        bpe_scale.verify_tokens(address, quiet=True)


def test_a_replaced_folder_is_refused(uri, blocks, tmp_path):
    address = upload(make_folder(tmp_path / "old", [[[7] * 1024, [7] * 1024], [[5]]]), uri("replaced"))
    opened = TokenDataset(address)
    stored, _ = pickle.dumps(opened), opened[0]
    stored_path(address).remove_tree()
    upload(make_folder(tmp_path / "new", [[[8] * 1024, [8] * 1024], [[6]]]), address)
    for read in lambda: opened[1], lambda: opened[2], lambda: pickle.loads(stored):
        with pytest.raises(BpeError, match="s3://bucket/replaced was replaced after it was opened"):
            read()


def test_a_read_that_is_cut_short_is_retried(uri, blocks, tmp_path, monkeypatch):
    opened = TokenDataset(upload(make_folder(tmp_path / "tokens", [[[1, 2, 3]]]), uri("retried")))
    faults, real = [OSError("cut")] * 2, remote.RemoteFile._fetch

    def failing(file, size):
        if faults:
            raise faults.pop()
        return real(file, size)

    monkeypatch.setattr(remote.RemoteFile, "_fetch", failing)
    assert opened[0].tolist() == [1, 2, 3]
    assert not faults


def test_no_pickle_repr_or_error_has_the_credentials(uri, blocks, tmp_path):
    address = upload(make_folder(tmp_path / "tokens", [[[1, 2, 3]]]), uri("secret"))
    for data in TokenDataset(address), TokenDataset(address).windows(2), Samples(address, 2):
        assert SECRET not in repr(data) + str(pickle.dumps(data))
        assert str(pickle.loads(pickle.dumps(data))[0]) == str(data[0])
    for read in (
        TokenDataset,
        Tokenizer.load,
        lambda path: bpe_scale.train_tokenizer(counts=path, vocab_size=300),
    ):
        with pytest.raises(BpeError, match="s3://bucket/nothing") as refusal:
            read(uri("nothing"))
        assert SECRET not in str(refusal.value)


def _check_share(data, folder, worker, workers):
    near = TokenDataset(folder)
    assert all((data[index] == near[index]).all() for index in range(worker, len(near), workers))


@pytest.mark.parametrize("method, workers", [("fork", 4), ("spawn", 1)])
def test_workers_share_a_cache_that_keeps_its_bound(uri, blocks, tmp_path, monkeypatch, method, workers):
    monkeypatch.setenv("BPE_SCALE_CACHE", str(blocks.parent))
    monkeypatch.setenv("BPE_SCALE_CACHE_SIZE", "32K")
    folder = random_folder(tmp_path / "tokens", 1, documents=90 if method == "fork" else 10)
    data = TokenDataset(upload(folder, uri(method)))
    data[0]  # the parent has a connection open
    start = multiprocessing.get_context(method).Process
    processes = [start(target=_check_share, args=(data, folder, n, workers)) for n in range(workers)]
    for process in processes:
        process.start()
    for process in processes:
        process.join(60)
        assert process.exitcode == 0
    assert BLOCK < sum(path.stat().st_size for path in blocks.iterdir()) <= 32 << 10
    _check_share(data, folder, 0, 9)


def test_a_cache_that_is_damaged_or_cannot_be_written_changes_nothing(uri, blocks, tmp_path, caplog):
    address = upload(make_folder(tmp_path / "tokens", [[[1, 2, 3]]]), uri("cache"))
    assert TokenDataset(address)[0].tolist() == [1, 2, 3]
    for path in blocks.iterdir():
        path.write_bytes(b"x")
    assert TokenDataset(address)[0].tolist() == [1, 2, 3]
    blocks.rename(tmp_path / "moved")
    blocks.touch()
    assert TokenDataset(address)[0].tolist() == [1, 2, 3]
    assert "Set BPE_SCALE_CACHE" in caplog.text


def test_jobs_read_counts_tokenizers_and_tokens(uri, blocks, tmp_path, monkeypatch):
    corpus, texts = tmp_path / "a.parquet", [f"the {n} lower newest widest {n * n}" for n in range(50)]
    pq.write_table(pa.table({"text": texts, "id": range(50)}), corpus)
    bpe_scale.count_shards(corpus, tmp_path / "counts", **QUIET)
    upload(tmp_path / "counts", uri("by/counts"))
    near = bpe_scale.train_tokenizer(
        counts=tmp_path / "counts", out=tmp_path / "tok", vocab_size=270, **QUIET
    )
    trained = bpe_scale.train_tokenizer(counts=uri("by/*") + ":2", vocab_size=270, **QUIET)
    loaded = Tokenizer.load(upload(tmp_path / "tok", uri("tok")))
    assert trained.encode(texts[9]) == loaded.encode(texts[9]) == near.encode(texts[9])
    assert SECRET not in repr(loaded) + str(pickle.dumps(loaded))

    bpe_scale.encode_shards(corpus, near, tmp_path / "tokens", keep=["id"], **QUIET)
    tokens = upload(tmp_path / "tokens", uri("tokens"))
    assert TokenDataset(tokens).source(7) == {"path": str(corpus), "row": 7, "id": 7}
    assert bpe_scale.verify_tokens(tokens, quiet=True)["verified"] == "s3://bucket/tokens"
    exports = []
    for name, source in ("far", tokens), ("near", tmp_path / "tokens"):
        bpe_scale.export_tokens(source, to="megatron", out=tmp_path / name, quiet=True)
        exports.append([path.read_bytes() for path in sorted((tmp_path / name).glob("*.[bi][id][nx]"))])
    assert exports[0] == exports[1] != []

    def read_during_a_save(*arguments, real=loading._read):
        (stored_path(uri("tok")) / "tokenizer_config.json").write_bytes(b"{}")
        return real(*arguments)

    monkeypatch.setattr(loading, "_read", read_during_a_save)
    with pytest.raises(BpeError, match="was replaced while it was read"):
        Tokenizer.load(uri("tok"))


@pytest.mark.parametrize(
    "path",
    ["s3://b/c", "s3://key:word@b", "s3://b/c?endpoint_override=h:90", "s3://b/c?endpoint_override=h:90&a=b"],
)
def test_a_weight_follows_a_uri_with_colons_of_its_own(path):
    assert _split(path) == (path, "1")
    assert _split(f"{path}:2") == (path, "2")


@pytest.mark.parametrize("to", ["gpt2", "tiktoken"])
def test_other_formats_load_with_the_files_beside_them(uri, tmp_path, to):
    near = bpe_scale.train_tokenizer(
        texts=["lower newest widest"] * 3, vocab_size=265, pattern="gpt2", **QUIET
    )
    bpe_scale.convert_tokenizer(near, to=to, out=tmp_path / ("" if to == "gpt2" else "a.tiktoken"))
    far = Tokenizer.load(upload(tmp_path, uri(to)))
    assert (far.vocab, far.special_tokens) == (near.vocab, near.special_tokens)
