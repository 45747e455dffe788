import json
import tempfile
from collections import Counter
from itertools import pairwise
from pathlib import Path

import pytest
import tokenizers
from hypothesis import given, settings
from hypothesis import strategies as st

from bpe_scale import BpeError, Tokenizer, convert_tokenizer, train_tokenizer
from bpe_scale.cli.commands import COMMANDS
from bpe_scale.encoding.families.byte_bpe import spell
from bpe_scale.splitting.patterns import NAMED
from bpe_scale.training.merge.learner import Capacity
from bpe_scale.training.rounds.driver import Rounds
from bpe_scale.training.stages import Trainer
from tests import reference
from tests.jobs.extending import SAMPLE, check_point, extend, listed, sample_texts, shard


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    folder = tmp_path_factory.mktemp("base")
    train_tokenizer(SAMPLE, vocab_size=500, out=folder, workers=1)
    return folder


def library(folder, size=None):
    """The folder's model in the tokenizers library, without the tokens from `size` on."""
    document = json.loads((folder / "tokenizer.json").read_bytes())
    model = document["model"]
    model["vocab"] = {text: id for text, id in model["vocab"].items() if size is None or id < size}
    model["merges"] = [pair for pair in model["merges"] if "".join(pair) in model["vocab"]]
    return tokenizers.Tokenizer.from_str(json.dumps(document))


def write_base(folder, ids, pairs, added=(), ignore_merges=False):
    """`ids` is {bytes: id}; `added` has the texts of special tokens, which come last."""
    vocab = {spell(token): id for token, id in ids.items()}
    vocab |= {text: id for id, text in enumerate(added, max(ids.values()) + 1)}
    merges = [(spell(left), spell(right)) for left, right in pairs]
    made = tokenizers.Tokenizer(tokenizers.models.BPE(vocab, merges, ignore_merges=ignore_merges))
    made.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    made.add_special_tokens([*added])
    made.save(str(folder / "base.json"))
    return folder / "base.json"


@st.composite
def odd_bases(draw):
    """Three bytes; merges in any order, so that some tokens are out of reach; gaps between the ids."""
    tokens, pairs = [b"a", b"b", b" "], []
    for _ in range(draw(st.integers(0, 8))):
        pair = draw(st.sampled_from(tokens)), draw(st.sampled_from(tokens))
        pairs += [pair] * (pair not in pairs)
        tokens += [b"".join(pair)] * (b"".join(pair) not in tokens)
    tokens += sorted({*draw(st.lists(st.text("ab ", min_size=2, max_size=3).map(str.encode)))} - {*tokens})
    ids = draw(st.permutations(range(len(tokens) + 3)))
    return dict(zip(tokens, ids, strict=False)), draw(st.permutations(pairs)), draw(st.booleans())


def naive_extension(ids, pairs, ignore_merges, chunks, size, add):
    """[(left, right, new)]: each time the best pair whose bytes no token has."""
    tokens = {id: token for token, id in ids.items()}
    merges, new = [(ids[left], ids[right], ids[left + right]) for left, right in pairs], []
    for id in range(size, size + add):
        counts = Counter()
        for chunk in chunks:
            if not (ignore_merges and chunk in tokens.values()):
                counts.update(pairwise(reference.encode([ids[bytes([b])] for b in chunk], merges + new)))
        fresh = [pair for pair in counts if tokens[pair[0]] + tokens[pair[1]] not in tokens.values()]
        if not fresh:
            break
        left, right = min(fresh, key=lambda pair: (-counts[pair], pair))
        tokens[id] = tokens[left] + tokens[right]
        new.append((left, right, id))
    return tokens, merges, new


@settings(max_examples=60)
@given(
    odd_bases(),
    st.lists(st.lists(st.text("ab ", min_size=1, max_size=16), min_size=1, max_size=2), min_size=1),
    st.sampled_from(["gpt2", "none"]),
    st.integers(1, 14),
    st.sampled_from([None, 4, 30]),
)
def test_any_base_gets_the_naive_merges(odd, documents, pattern, add, cells):
    (ids, pairs, ignore_merges), size = odd, max(odd[0].values()) + 2
    texts = ["<s>".join(parts) for parts in documents]
    parts = [part for parts in documents for part in parts]
    chunks = (
        [c for part in parts for c in reference.split(NAMED["gpt2"][0], part)] if NAMED[pattern] else parts
    )
    tokens, old, new = naive_extension(ids, pairs, ignore_merges, [*map(str.encode, chunks)], size, add)
    with tempfile.TemporaryDirectory() as name, pytest.MonkeyPatch.context() as patch:
        if cells:  # so that it takes many rounds
            patch.setattr(Capacity, "within", lambda _, symbols, __: Capacity(cells, 2 * cells, 4 * symbols))
        folder, out = Path(name), Path(name, "out")
        given = write_base(folder, ids, pairs, ["<s>"], ignore_merges)
        curve = extend(shard(folder, texts), given, out, add=add, min_frequency=1, pattern=pattern)["curve"]
        grown = Tokenizer.load(out)
        assert grown.vocab == tokens | {size - 1: b"<s>"}
        assert grown.merges == [(tokens[left], tokens[right]) for left, right, _ in old + new]
        for entry, (_, _, id) in zip(listed(out, "pieces"), new, strict=True):
            unmerged = [ids[bytes([byte])] for byte in tokens[id]]
            assert entry == {"id": id, "token": spell(tokens[id]), "pieces": reference.encode(unmerged, old)}
            assert [token.id for token in library(out).model.tokenize(entry["token"])] == [id]
        check_point(curve[0], tokenizers.Tokenizer.from_file(str(given)), texts)
        if new:
            check_point(curve[1], library(out), texts)


@pytest.mark.parametrize(("added", "text"), [("Ġa", " a a a b b"), ("aa", "aaaaaaaa b b")])
def test_no_new_token_has_the_spelling_or_the_text_of_an_added_one(added, text, tmp_path):
    given = write_base(tmp_path, {b"a": 0, b"b": 1, b" ": 2}, [], [added])
    given.write_bytes(given.read_bytes().replace(b'"single_word": false', b'"single_word": true'))
    extend(shard(tmp_path, [text]), given, tmp_path / "out", add=1)
    assert Tokenizer.load(tmp_path / "out").merges == [(b" ", b"b")]


def test_extending_our_own_model_gives_the_merges_of_training_it_larger(base, tmp_path):
    extend(SAMPLE, Tokenizer.load(base), tmp_path, add=500)
    grown = Tokenizer.load(tmp_path)
    assert grown.merges == train_tokenizer(SAMPLE, vocab_size=1000, workers=1).merges
    assert grown.special_tokens == {"<|endoftext|>": 499}


@pytest.mark.parametrize(
    "name", ["openai-community/gpt2", "FacebookAI/roberta-base", "EleutherAI/pythia-70m"]
)
def test_a_published_model_keeps_its_ids_and_agrees_with_tokenizers(name, hub_file, tmp_path):
    given = hub_file(name, "tokenizer.json")
    texts = [*sample_texts()[:60], "", "a <mask> b<|endoftext|>e\u0301      x"]
    curve = extend(shard(tmp_path, texts), given, tmp_path / "out", add=300)["curve"]
    before, after = (tokenizers.Tokenizer.from_file(str(p)) for p in (given, tmp_path / "out/tokenizer.json"))
    assert before.get_vocab().items() <= after.get_vocab().items()
    assert after.get_vocab_size() == before.get_vocab_size() + 300
    ours = Tokenizer.load(tmp_path / "out")
    ids = [ours.encode(text, parse_special=True, add_special=True) for text in texts]
    assert ids == [after.encode(text).ids for text in texts]
    check_point(curve[0], before, texts)
    check_point(curve[1], after, texts)


def test_the_search_keeps_the_first_step_that_gains_too_little(base, tmp_path):
    summary = extend(SAMPLE, base, tmp_path, interval=250, threshold=0.1)
    curve = listed(tmp_path, "curve")
    assert summary["curve"] == curve
    assert len(curve) > 2
    assert [point["size"] for point in curve] == [500 + 250 * step for step in range(len(curve))]
    gains = [(one["score"] - two["score"]) / one["score"] for one, two in pairwise(curve)]
    assert [point["gain"] for point in curve] == [None, *gains]
    assert gains[-1] <= 0.1 < min(gains[:-1])
    assert Tokenizer.load(tmp_path).vocab_size == curve[-1]["size"]
    for point in curve:
        check_point(point, library(tmp_path, point["size"]), sample_texts())
    equal = extend(SAMPLE, base, tmp_path / "equal", interval=250, threshold=gains[0])
    assert equal["vocabulary"] == 750


@pytest.mark.parametrize(("interval", "sizes"), [(4, [3, 4, 5]), (5, [3, 5]), (9, [3, 5])])
def test_the_search_ends_when_nothing_is_left(interval, sizes, tmp_path, caplog):
    given = write_base(tmp_path, {b"a": 0, b"b": 1, b"c": 2}, [])
    summary = extend(shard(tmp_path, ["abc", "abc", "a"]), given, tmp_path / "out", interval=interval)
    assert [point["size"] for point in summary["curve"]] == sizes
    assert "stopped early at 5" in caplog.text


def test_a_looser_pattern_lets_tokens_span_words(base, tmp_path):
    curve = extend(SAMPLE, base, tmp_path, add=300, regex=r"[^\n]+", max_token_bytes=12)["curve"]
    new = [Tokenizer.load(tmp_path).vocab[id] for id in range(500, 800)]
    assert b" of the" in new
    assert max(map(len, new)) <= 12
    check_point(curve[0], library(base), sample_texts())
    check_point(curve[1], library(tmp_path), sample_texts())


def test_a_format_with_no_pattern_takes_the_one_given(base, tmp_path):
    convert_tokenizer(base, "tiktoken", tmp_path / "ranks.tiktoken")
    (tmp_path / "ranks.tiktoken.bpe_scale.json").unlink()
    curve = extend(SAMPLE, tmp_path / "ranks.tiktoken", tmp_path / "out", add=50, pattern="cl100k")["curve"]
    check_point(curve[0], library(tmp_path / "out", 499), sample_texts())


def test_an_interrupted_search_resumes_to_the_same_files(base, tmp_path, monkeypatch):
    options, real, real_round = {"interval": 250, "threshold": 0.08}, Trainer.learn, Rounds.next_merges
    extend(SAMPLE, base, tmp_path / "whole", **options | {"workers": 2})

    def interrupted(trainer, rounds, goal):
        real(trainer, rounds, goal)
        if goal.symbols == 1000:
            raise KeyboardInterrupt

    def only_later_rounds(rounds, *arguments):
        assert len(rounds.tokens) >= 1000
        return real_round(rounds, *arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "learn", interrupted)
        extend(SAMPLE, base, tmp_path / "cut", **options)
    assert not (tmp_path / "cut/tokenizer.json").exists()
    monkeypatch.setattr(Rounds, "next_merges", only_later_rounds)
    extend(SAMPLE, base, tmp_path / "cut", **options)
    for name in ("tokenizer.json", "curve.json", "pieces.json"):
        assert (tmp_path / "cut" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()


def test_work_files_that_outlive_the_save_go_with_the_next_run(base, tmp_path):
    extend(SAMPLE, base, tmp_path, add=10)
    (tmp_path / ".bpe_scale/work/corpus-0").mkdir(parents=True)
    extend(SAMPLE, base, tmp_path, add=10)
    assert not (tmp_path / ".bpe_scale/work").exists()


def test_a_finished_output_is_replaced_only_with_overwrite(base, tmp_path):
    first = extend(SAMPLE, base, tmp_path, add=10)
    assert extend(SAMPLE, base, tmp_path, add=10)["curve"] == first["curve"]
    with pytest.raises(BpeError, match="--overwrite"):
        extend(SAMPLE, base, tmp_path, add=20)
    assert Tokenizer.load(tmp_path).vocab_size == 510
    extend(SAMPLE, base, tmp_path, add=20, overwrite=True)
    assert Tokenizer.load(tmp_path).vocab_size == 520


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"add": 5, "threshold": 0.1}, "Give one kind"),
        ({"add": 1_999_999}, "the limit is 2,000,000"),
        ({"cased": True}, "cased=True is for a vocab.txt"),
        ({"memory": "100M"}, "The least that works"),
        ({"vocab_size": 600}, "no option 'vocab_size'"),
    ],
)
def test_bad_settings_are_refused_before_any_work(options, message, base, tmp_path):
    with pytest.raises(BpeError, match=message):
        extend(SAMPLE, base, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("texts", "message"), [(["", None], "holds? no text"), (["aq"], "the byte 0x71")])
def test_a_corpus_that_the_base_cannot_learn_from_is_refused(texts, message, tmp_path):
    with pytest.raises(BpeError, match=message):
        extend(shard(tmp_path, texts), write_base(tmp_path, {b"a": 0}, []), tmp_path / "out")


def test_the_command_prints_the_curve(base, tmp_path, capsys):
    assert (
        COMMANDS["extend"](
            ["--tokenizer", str(base), "--shards", str(SAMPLE), "--out", str(tmp_path), "--add", "9"]
        )
        == 0
    )
    lines, point = capsys.readouterr().out.splitlines(), listed(tmp_path, "curve")[1]
    expected = f"509 {point['score']:,.2f} {point['gain']:.2%} {point['bytes_per_token']:.3f}"
    assert lines[2].split() == expected.split()
