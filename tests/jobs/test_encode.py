import numpy as np
import pytest
import tokenizers

from bpe_scale import BpeError, TokenDataset, Tokenizer, encode_shards, train_tokenizer, verify_tokens
from bpe_scale.cli.commands import COMMANDS
from bpe_scale.corpus import tasks
from bpe_scale.encoding.families.byte_bpe import model_from_pairs
from bpe_scale.runner import pool
from bpe_scale.splitting.patterns import NAMED
from tests.jobs.documents import DATA, sample, write_shards

BYTES = Tokenizer(model_from_pairs([], NAMED["gpt2"], ["<|endoftext|>", "<s>"]))


def encoded(tmp_path, texts, tokenizer=BYTES, **options):
    summary = encode_shards(write_shards(tmp_path / "shards", texts), tokenizer, tmp_path / "out", **options)
    return [ids.tolist() for ids in TokenDataset(tmp_path / "out")], summary


@pytest.mark.parametrize(
    ("name", "workers", "dtype", "start"),
    [
        ("gpt2", 1, "uint32", pool.START_METHOD),
        ("cl100k", 2, "uint16", pool.START_METHOD),
        ("llama3", 5, "uint32", pool.START_METHOD),
        ("qwen2", 2, "uint32", "spawn"),
        ("o200k", 2, "uint32", pool.START_METHOD),
        ("none", 2, "uint32", pool.START_METHOD),
    ],
)
def test_files_hold_the_ids_of_tokenizers(tmp_path, monkeypatch, name, workers, dtype, start):
    monkeypatch.setattr(tasks, "TASK_BYTES", 100_000)
    monkeypatch.setattr(pool, "START_METHOD", start)
    train_tokenizer(DATA, out=tmp_path / "model", vocab_size=900, pattern=name, workers=workers)
    shards = write_shards(tmp_path / "shards", sample()[:700], sample()[700:], row_group_size=64)
    summary = encode_shards(shards, tmp_path / "model", tmp_path / "out", workers=workers, dtype=dtype)
    peer = tokenizers.Tokenizer.from_file(str(tmp_path / "model" / "tokenizer.json"))
    peer.encode_special_tokens = True
    expected = [[*row.ids, 899] if row.ids else [] for row in peer.encode_batch_fast(sample())]
    assert [ids.tolist() for ids in TokenDataset(tmp_path / "out")] == expected
    raw = [np.fromfile(path, dtype) for path in sorted((tmp_path / "out").glob("*.bin"))]
    assert len(raw) > 2
    assert np.concatenate(raw).tolist() == [id for row in expected for id in row]
    assert summary["tokens"] == sum(map(len, expected))
    verify_tokens(tmp_path / "out")


def test_empty_and_null_rows_are_documents_of_no_tokens(tmp_path):
    documents, summary = encoded(tmp_path, ["a", "", None, "b"], bos="<s>")
    assert documents == [[257, 97, 256], [], [], [257, 98, 256]]
    assert (summary["documents"], summary["empty documents"]) == (4, 2)


def test_a_shard_with_no_rows_adds_no_document(tmp_path):
    encode_shards(write_shards(tmp_path / "shards", [], ["a"]), BYTES, tmp_path / "out")
    assert [ids.tolist() for ids in TokenDataset(tmp_path / "out")] == [[97, 256]]


@pytest.mark.parametrize(("parse_special", "ids"), [(False, [*b"a<|endoftext|>"]), (True, [97, 256])])
def test_a_quoted_end_of_text_is_a_boundary_only_on_request(tmp_path, parse_special, ids):
    assert encoded(tmp_path, ["a<|endoftext|>"], parse_special=parse_special, eos="none")[0] == [ids]


def test_a_document_of_many_batches_stays_whole(tmp_path):
    texts = ["a", "word " * 500_000, "b"]
    assert encoded(tmp_path, texts, eos="none")[0] == [[*text.encode()] for text in texts]


@pytest.mark.parametrize(
    ("special", "options", "message"),
    [
        ([f"<{number}>" for number in range(70_000)], {"dtype": "uint16", "eos": "none"}, "70,255.*uint32"),
        ([], {}, "--eos"),
        (["<s>"], {"eos": "</s>"}, "eos. </s> is not a token"),
        (["<s>"], {"eos": "<s>", "bos": "<b>"}, "bos. <b> is not a token"),
        (["<s>"], {"pattern": "cl100k"}, "pattern"),
    ],
)
def test_what_cannot_work_is_refused_before_any_work(tmp_path, special, options, message):
    with pytest.raises(BpeError, match=message):
        encoded(tmp_path, ["a"], Tokenizer(model_from_pairs([], NAMED["gpt2"], special)), **options)
    assert not (tmp_path / "out").exists()


def test_the_command_prints_a_summary(tmp_path, capsys):
    BYTES.save(tmp_path / "model")
    shards = write_shards(tmp_path / "shards", ["abc", "é"])
    assert (
        COMMANDS["encode"](
            ["--shards", str(shards), "--tokenizer", str(tmp_path / "model"), "--out", str(tmp_path / "t")]
        )
        == 0
    )
    summary = dict(map(str.strip, line.split("  ", 1)) for line in capsys.readouterr().out.splitlines())
    assert (
        summary.items() >= {"documents": "2", "bytes": "5", "tokens": "7", "bytes per token": "0.71"}.items()
    )
