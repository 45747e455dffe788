import itertools
import json
import random
import subprocess
import sys
from collections import Counter

import pyarrow as pa
import pytest
import rustbpe
import tokenizers
from hypothesis import given, settings
from hypothesis import strategies as st

from bpe_scale import BpeError, Tokenizer, count_shards, train_tokenizer
from bpe_scale.cli.commands import COMMANDS
from bpe_scale.corpus import tasks
from bpe_scale.encoding.families.byte_bpe import spell
from bpe_scale.splitting.patterns import NAMED
from tests import reference
from tests.jobs.documents import DATA, sample, write_shards

PATTERNS = [name for name in NAMED if name != "none"]


def learned(texts, merges=50, **options):
    options = {"special": [], "min_frequency": 1, "pattern": "gpt2"} | options
    tokenizer = train_tokenizer(texts=texts, vocab_size=256 + merges + len(options["special"]), **options)
    return [left + right for left, right in tokenizer.merges]


def merge_counts(folder):
    return json.loads((folder / "bpe_scale.json").read_text())["counts"]


@settings(max_examples=40)
@given(
    st.sampled_from(["a", "ab", "ab ", "a1 \n'sé", "漢字 x"]).flatmap(
        lambda alphabet: st.lists(st.text(alphabet, min_size=1, max_size=30), min_size=1, max_size=8)
    ),
    st.sampled_from([*NAMED]),
    st.integers(1, 3),
)
def test_merges_equal_the_naive_trainers(texts, name, min_frequency):
    chunks = [c for text in texts for c in (reference.split(NAMED[name][0], text) if NAMED[name] else [text])]
    tokens = [bytes([byte]) for byte in range(256)]
    for left, right, _ in reference.learn(Counter(map(str.encode, chunks)), 30, min_frequency):
        tokens.append(tokens[left] + tokens[right])
    assert learned(texts, 30, pattern=name, min_frequency=min_frequency) == tokens[256:]


@pytest.mark.parametrize("name", sorted({*PATTERNS} - {"superword"}))  # rustbpe drops unmatched text
def test_merges_equal_rustbpes(name):
    peer = rustbpe.Tokenizer()
    peer.train_from_iterator(iter(sample()), 1200, pattern=NAMED[name][0])
    ours = train_tokenizer(DATA, vocab_size=1200, special=[], pattern=name, min_frequency=1)
    assert ours.vocab == {id: bytes(token) for token, id in peer.get_mergeable_ranks()}


def test_merges_in_gpt2s_byte_order_equal_those_of_tokenizers():
    peer = tokenizers.Tokenizer(tokenizers.models.BPE())
    peer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    alphabet = tokenizers.pre_tokenizers.ByteLevel.alphabet()
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=1500, min_frequency=2, initial_alphabet=alphabet)
    peer.train_from_iterator(sample(), trainer)
    ours = train_tokenizer(DATA, vocab_size=1500, special=[], byte_order="gpt2", pattern="gpt2")
    assert [[*map(spell, merge)] for merge in ours.merges] == json.loads(peer.to_str())["model"]["merges"]


def test_the_file_is_the_same_for_any_workers_and_sharding(tmp_path, monkeypatch):
    monkeypatch.setattr(tasks, "TASK_BYTES", 50_000)
    shuffled = random.Random(0).sample(sample(), len(sample()))
    one = write_shards(tmp_path / "one", sample(), row_group_size=50)
    uneven = write_shards(tmp_path / "uneven", shuffled[:7], [], shuffled[7:800], shuffled[800:])
    assert len(tasks.plan_tasks(one, tasks.Reading()).tasks) > 5
    for number, (shards, workers) in enumerate([(DATA, 1), (DATA, 2), (one, 5), (uneven, 2)]):
        train_tokenizer(shards, out=tmp_path / f"out{number}", vocab_size=1000, workers=workers)
    train_tokenizer(texts=iter(shuffled), out=tmp_path / "out-texts", vocab_size=1000)
    files = [path.read_bytes() for path in tmp_path.glob("out*/tokenizer.json")]
    assert (len(files), len({*files})) == (5, 1)


@pytest.mark.parametrize("texts", [*itertools.permutations(["zy", "ba", "dc"])])
def test_ties_go_to_the_smallest_ids(tmp_path, texts):
    shards = write_shards(tmp_path, *([text] for text in texts))
    assert train_tokenizer(shards, min_frequency=1, workers=3).merges == [
        (b"b", b"a"),
        (b"d", b"c"),
        (b"z", b"y"),
    ]


def test_the_byte_order_breaks_ties():
    assert learned([" b", "ab"]) == [b" b", b"ab"]
    assert learned([" b", "ab"], byte_order="gpt2") == [b"ab", b" b"]


def test_overlapping_pairs_all_count(tmp_path):
    tokenizer = train_tokenizer(texts=["xxxx", "pq", "pq"], out=tmp_path)
    assert (tokenizer.merges[0], merge_counts(tmp_path)[0]) == ((b"x", b"x"), 3)


def test_nothing_is_learned_from_a_special_token():
    assert learned(["k<|end|>"] * 3, special=["<|end|>"]) == []


def test_a_text_file_is_not_fed_line_by_line(tmp_path):
    (tmp_path / "a.txt").write_bytes(b"a\n\n\nb\n\n\nc\n\n\n")
    assert (b"\n", b"\n") in train_tokenizer(tmp_path).merges


def test_unseen_bytes_are_tokens_too():
    tokenizer = train_tokenizer(texts=["cat hat"])
    assert tokenizer.decode(tokenizer.encode("a zebra")) == "a zebra"


def test_one_enormous_chunk_doubles_its_tokens():
    assert learned(["ab" * 35_000], 12) == [b"ab" * 2**power for power in range(12)]


def test_stopping_early_warns_and_records_the_true_size(tmp_path, caplog):
    train_tokenizer(texts=["hi hi"], vocab_size=307, out=tmp_path)
    assert "stopped early at 258 of 307" in caplog.text
    assert Tokenizer.load(tmp_path).special_tokens == {"<|endoftext|>": 257}


@pytest.mark.parametrize("texts", [[], ["", None], ["<|endoftext|>"]])
def test_a_corpus_with_no_text_is_refused(tmp_path, texts):
    with pytest.raises(BpeError, match="no text"):
        train_tokenizer(write_shards(tmp_path / "shards", texts), out=tmp_path / "out")
    assert not (tmp_path / "out" / "tokenizer.json").exists()


def test_a_length_limit_leaves_every_count_true(tmp_path):
    tokenizer = train_tokenizer(texts=["abababab", "bab"], max_token_bytes=3, min_frequency=1, out=tmp_path)
    assert (tokenizer.merges, merge_counts(tmp_path)) == ([(b"a", b"b"), (b"b", b"ab")], [5, 1])


def test_a_pattern_beyond_the_compiler_runs_on_regex_with_a_warning(caplog):
    assert learned(["aab aab"], regex=r"(\w)\1|.", pattern=None) == [b"aa"]
    assert "regex" in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vocab_size": 256}, "at least 257"),
        ({"vocab_size": 2_000_001}, "2,000,000"),
        ({"vocab_size": 1e4}, "whole number"),
        ({"pattern": "gpt5"}, "no pattern named"),
        ({"regex": "("}, "not valid"),
        ({"regex": r"\w+(?r)"}, "pattern"),
        ({"eos": "</s>"}, "--special"),
        ({"special": ["<a>", "<a>"]}, "repeated"),
        ({"vocabsize": 300}, "no option 'vocabsize'"),
        ({"memory": "lots"}, "not a size"),
        ({"texts": ["a"]}, "exactly one"),
    ],
)
def test_a_wrong_setting_is_refused_before_any_work(tmp_path, options, message):
    with pytest.raises(BpeError, match=message):
        train_tokenizer(DATA, out=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_the_command_prints_a_summary_and_keeps_a_finished_output(tmp_path, capsys):
    flags = ["--shards", str(DATA), "--out", str(tmp_path), "--special", "<s>", "</s>", "--eos", "</s>"]
    assert COMMANDS["train"]([*flags, "--vocab-size", "400"]) == 0
    summary = dict(map(str.strip, line.split("  ", 1)) for line in capsys.readouterr().out.splitlines())
    size = sum(len(text.encode()) for text in sample())
    expected = {
        "shards": "4",
        "documents": "960",
        "bytes": f"{size:,}",
        "merges": "142",
        "output": str(tmp_path),
    }
    assert summary.items() >= expected.items()
    assert COMMANDS["train"]([*flags, "--vocab-size", "400"]) == 0
    assert COMMANDS["train"]([*flags, "--vocab-size", "300"]) == 1
    assert "--overwrite" in capsys.readouterr().err
    assert Tokenizer.load(tmp_path).special_tokens == {"<s>": 398, "</s>": 399}
    assert COMMANDS["train"]([*flags, "--vocab-size", "300", "--overwrite"]) == 0
    assert Tokenizer.load(tmp_path).vocab_size == 300


def test_a_stop_at_the_longest_token_names_that_limit(caplog):
    train_tokenizer(texts=["a" * (4 << 20)], vocab_size=300)
    assert "--max-token-bytes 1048576" in caplog.text and "at least 2 times" not in caplog.text


@pytest.mark.parametrize("texts", ["one text", {"text": ["a b"]}, pa.table({"text": ["a b"]}), 7])
def test_texts_that_are_no_iterable_of_documents_are_refused(texts):
    with pytest.raises(BpeError, match="Give"):
        train_tokenizer(texts=texts)


@pytest.mark.parametrize("saved", [False, True])
def test_an_error_of_the_callers_generator_stays_its_own(tmp_path, saved):
    texts = ((tmp_path / name).read_text() for name in ["missing.txt"])
    with pytest.raises(FileNotFoundError, match=r"missing\.txt"):
        train_tokenizer(texts=texts, out=tmp_path / "out" if saved else None)


def test_keywords_that_do_not_apply_to_texts_are_named(caplog):
    train_tokenizer(texts=["a\nb"], lines=True, overwrite=True)
    assert "--lines" in caplog.text and "overwrite has no effect" in caplog.text


def test_only_the_special_tokens_that_differ_are_listed(tmp_path):
    (shard := tmp_path / "a.txt").write_text("a b")
    shared, x, y = [f"<shared {number}>" for number in range(204)], tmp_path / "x", tmp_path / "y"
    for folder in x, y:
        count_shards(shard, folder, special=[*shared, f"<{folder.name}>"])
    with pytest.raises(BpeError, match=r"only \S+ has '<x>'; only .* has '<y>'") as caught:
        train_tokenizer(counts=[x, y])
    assert "<shared" not in str(caught.value)


def test_in_a_deleted_working_folder_only_relative_paths_are_refused(tmp_path, monkeypatch):
    (gone := tmp_path / "gone").mkdir()
    monkeypatch.chdir(gone)
    gone.rmdir()
    assert train_tokenizer(DATA, out=tmp_path / "out", vocab_size=260, workers=2).vocab_size == 260
    with pytest.raises(BpeError, match="working folder has been deleted"):
        train_tokenizer(DATA, out="out")


def test_a_plain_job_imports_nothing_that_only_other_flags_need():
    program = "import sys, bpe_scale.jobs.train; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    unneeded = "mixing", "shares", "stored_counts", "characters", "tables", "count.grouped", "extension"
    assert "bpe_scale.training.stages" in modules and "bpe_scale.tokenizer.tokenizer" not in modules
    assert not {f"bpe_scale.training.{name}" for name in unneeded} & {*modules}
