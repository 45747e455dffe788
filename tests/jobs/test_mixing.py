"""`--by` on train, extend and prune. The reference is a corpus in which each group's text is repeated."""

import itertools
import random
from functools import partial

import pytest
import tokenizers

from bpe_scale import BpeError, extend_tokenizer, prune_tokenizer, train_tokenizer
from bpe_scale.__main__ import main
from bpe_scale.jobs.options import TrainOptions
from bpe_scale.jobs.train import train
from bpe_scale.training import parity
from bpe_scale.training.count.data import ShardData
from tests.jobs.results import force_rounds, tokenizer_in
from tests.jobs.test_count_by import write
from tests.jobs.test_kills import is_killed_before_change

LETTERS = {"en": "abcdefgh", "ru": "абвгдежз", "el": "αβγδεζηθ"}
WEIGHTS = {"en": 1, "ru": 2, "el": 5}
SMALL = {"by": "kind", "workers": 1}


def sentences(language, count, seed):
    """The same seed gives the same meaning in each language."""
    spell = random.Random(language)
    words = ["".join(spell.choices(LETTERS[language], k=spell.randint(2, 7))) for _ in range(60)]
    draw, odds = random.Random(seed), [1 / rank for rank in range(1, 61)]
    return [(" ".join(draw.choices(words, odds, k=12)), language) for _ in range(count)]


ROWS = sentences("en", 300, 1) + sentences("ru", 40, 2) + sentences("el", 15, 3)
ROWS += [("αβ<|endoftext|>γδ", "el")]
random.Random(0).shuffle(ROWS)
SHARES = {
    name: weight * sum(len(text.encode()) for text, kind in ROWS if kind == name)
    for name, weight in WEIGHTS.items()
}


def parallel_rows(seed, languages=LETTERS):
    return [row for language in languages for row in sentences(language, 60, seed)]


def ratio(folder):
    """Dearest to cheapest on unseen sentences, by another library."""
    tok = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    costs = [sum(len(tok.encode(text)) for text, _ in sentences(name, 200, 9)) for name in LETTERS]
    return max(costs) / min(costs)


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    return write(tmp_path_factory.mktemp("shards"), ROWS[:100], ROWS[100:])


@pytest.fixture(scope="module")
def repeated(tmp_path_factory):
    return write(tmp_path_factory.mktemp("repeated"), [row for row in ROWS for _ in range(WEIGHTS[row[1]])])


@pytest.fixture(scope="module")
def parallel(tmp_path_factory):
    return write(tmp_path_factory.mktemp("parallel"), parallel_rows(4))


@pytest.fixture
def countings(monkeypatch):
    """An entry for each time that a corpus is read."""
    seen, count = [], ShardData.count
    monkeypatch.setattr(
        ShardData, "count", lambda data, *rest: seen.append(data.shards) or count(data, *rest)
    )
    return seen


@pytest.mark.parametrize("options", [{}, {"superwords": 30}, {"alphabet": "characters", "coverage": 0.9}])
def test_training_is_that_on_repeated_text(shards, repeated, options):
    model, summary = train(TrainOptions(shards=shards, shares=SHARES, vocab_size=380, **SMALL, **options))
    expected, _ = train(TrainOptions(shards=repeated, vocab_size=380, workers=1, **options))
    assert model.tokens == expected.tokens and model.counts == expected.counts
    shares = {group["name"]: group["share"] for group in summary["mixture"]}
    assert shares == pytest.approx({name: part / sum(SHARES.values()) for name, part in SHARES.items()})


@pytest.mark.parametrize("kind", ["bytes", "characters", "wordpiece"])
def test_extending_is_that_on_repeated_text(shards, repeated, parallel, kind, tmp_path):
    if kind == "wordpiece":
        letters = "".join(LETTERS.values())
        base = tmp_path / "vocab.txt"
        base.write_text(
            "\n".join(["[UNK]", "[CLS]", "[SEP]", *letters, *(f"##{c}" for c in letters)]), "utf-8"
        )
    else:
        base = train_tokenizer(
            texts=[text for text, _ in ROWS if text.isascii()], vocab_size=290, alphabet=kind
        )
    mixed = extend_tokenizer(shards, base, tmp_path / "mixed", add=60, shares=SHARES, **SMALL)
    plain = extend_tokenizer(repeated, base, tmp_path / "plain", add=60, workers=1)
    assert (tmp_path / "mixed/pieces.json").read_bytes() == (tmp_path / "plain/pieces.json").read_bytes()
    for ours, theirs in zip(mixed["curve"], plain["curve"], strict=True):
        assert ours["bytes_per_token"] == pytest.approx(theirs["bytes_per_token"], rel=1e-3)
        assert ours["gain"] == pytest.approx(theirs["gain"])
    even = extend_tokenizer(shards, base, tmp_path / "even", add=150, parity=parallel, **SMALL)
    assert even["dearest to cheapest"] < 1.05


@pytest.mark.parametrize("superwords", [0, 30])
def test_parity_evens_out_unseen_text_and_counts_once_a_stage(
    shards, parallel, superwords, countings, tmp_path
):
    options = {"vocab_size": 480, "superwords": superwords, **SMALL}
    _, summary = train(TrainOptions(shards=shards, out=tmp_path / "even", parity=parallel, **options))
    assert summary["parity trainings"] > 1 and countings.count(2) == (2 if superwords else 1)
    train_tokenizer(shards, out=tmp_path / "plain", **options)
    assert ratio(tmp_path / "even") < 1.06 and ratio(tmp_path / "plain") > 2
    tok = tokenizers.Tokenizer.from_file(str(tmp_path / "even/tokenizer.json"))
    costs = {name: sum(len(tok.encode(text)) for text, _ in sentences(name, 60, 4)) for name in LETTERS}
    assert {group["name"]: group["relative_tokens"] for group in summary["mixture"]} == {
        name: cost / min(costs.values()) for name, cost in costs.items()
    }


def test_pruning_is_that_on_repeated_text_and_parity_holds(shards, repeated, parallel, countings, tmp_path):
    base = train_tokenizer(shards, vocab_size=600, temperature=9, **SMALL)
    prune_tokenizer(shards, base, tmp_path / "mixed", vocab_size=450, shares=SHARES, **SMALL)
    prune_tokenizer(repeated, base, tmp_path / "plain", vocab_size=450, workers=1)
    assert tokenizer_in(tmp_path / "mixed") == tokenizer_in(tmp_path / "plain")
    with pytest.raises(BpeError, match="overwrite"):
        prune_tokenizer(shards, base, tmp_path / "mixed", vocab_size=450, temperature=2, **SMALL)
    countings.clear()
    summary = prune_tokenizer(shards, base, tmp_path / "even", vocab_size=450, parity=parallel, **SMALL)
    assert summary["parity trainings"] > 1 and countings.count(2) == 1
    assert ratio(tmp_path / "even") < 1.06 and ratio(tmp_path / "plain") > 1.2


def test_a_group_that_the_parallel_corpus_lacks_keeps_its_share(shards, tmp_path):
    parallel = write(tmp_path, parallel_rows(4, ["ru", "el"]))
    _, summary = train(
        TrainOptions(shards=shards, parity=parallel, temperature=float("inf"), vocab_size=400, **SMALL)
    )
    (english,) = (group for group in summary["mixture"] if "relative_tokens" not in group)
    assert english["name"] == "en" and english["share"] == pytest.approx(1 / 3, rel=0.011)


def test_a_search_that_cannot_converge_says_so_and_keeps_the_best(shards, tmp_path, caplog, monkeypatch):
    """No vocabulary makes up for a text that is three times as long."""
    rows = [(text if kind == "en" else " ".join([text] * 3), kind) for text, kind in parallel_rows(4)]
    planned = iter([[1, 30, 30], [30, 1, 1], None])
    for name in "searched", "worse at the end":
        caplog.clear()
        options = {"parity": write(tmp_path, rows), "vocab_size": 300, **SMALL}
        model, summary = train(TrainOptions(shards=shards, **options))
        assert "did not converge" in caplog.text, name
        assert summary["dearest to cheapest"] > 1.1
        shares = {group["name"]: group["share"] for group in summary["mixture"]}
        assert (
            model.tokens
            == train(TrainOptions(shards=shards, shares=shares, vocab_size=300, **SMALL))[0].tokens
        )
        monkeypatch.setattr(parity, "next_shares", lambda trials: next(planned))
    assert summary["parity trainings"] == 3 and shares["el"] > shares["en"]


def test_many_groups_keep_their_weights_through_kills_and_rounds(tmp_path, monkeypatch):
    rows = [(text, f"{kind}{number % 4}") for number, (text, kind) in enumerate(ROWS)]
    even = [(text, f"{kind}0") for text, kind in parallel_rows(4)]
    options = {"parity": write(tmp_path / "even", even), "temperature": 2, "vocab_size": 300, **SMALL}
    shards = write(tmp_path / "in", rows[:200], rows[200:])
    monkeypatch.setattr(parity, "MOST_TRAININGS", 2)
    train_tokenizer(shards, out=tmp_path / "whole", **options)
    force_rounds(monkeypatch, cells=900)
    job = partial(train_tokenizer, shards, out=tmp_path / "killed", **options)
    kills = next(kills for kills in itertools.count() if not is_killed_before_change(20 + 15 * kills, job))
    assert kills > 2 and tokenizer_in(tmp_path / "killed") == tokenizer_in(tmp_path / "whole")


def test_the_command_prints_the_shares_and_others_are_another_job(shards, tmp_path, capsys):
    command = [
        "train",
        "--shards",
        str(shards),
        "--out",
        str(tmp_path),
        "--vocab-size",
        "280",
        "--by",
        "kind",
    ]
    for _ in range(2):
        assert main([*command, "--workers", "1", "--shares", "en=2", "ru=1", "el=1"]) == 0
        lines = [line.split() for line in capsys.readouterr().out.splitlines()[1:4]]
        shares = {line[-1]: float(line[0].rstrip("%")) for line in lines}
        assert shares == pytest.approx({"en": 50, "ru": 25, "el": 25}, rel=0.006)
    assert main([*command, "--temperature", "2"]) == 1
    assert "--overwrite" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shares": [1, 2, 3]}, "name of each group"),
        ({"shares": {"en": 1, "ru": 1}}, "no share for 'el'"),
        ({"shares": SHARES | {"fr": 1}}, "names 'fr'"),
        ({"by": "language", "temperature": 2}, "language"),
        ({"by": None, "temperature": 2}, "Name the column"),
        ({"by": None, "parity": "x"}, "Name their column"),
        ({"parity": "no such folder"}, "corpus of `parity`"),
        ({"parity": [("a", "en"), ("b", "EL")]}, "needs two languages"),
        ({"parity": [("", "en"), ("", "el")]}, "no text"),
        ({"temperature": 2, "memory": "150M"}, "too small"),
    ],
)
def test_a_mixture_that_cannot_be_made_is_refused(shards, options, message, tmp_path):
    if isinstance(options.get("parity"), list):
        options = {"parity": write(tmp_path, options["parity"])}
    with pytest.raises(BpeError, match=message):
        train_tokenizer(shards, vocab_size=280, **SMALL | options)


def test_a_column_that_only_empty_documents_fill_is_refused(tmp_path):
    shards = write(tmp_path, [("abc abc", None), ("", "en")])
    with pytest.raises(BpeError, match="No document has a value"):
        train_tokenizer(shards, vocab_size=280, temperature=2, **SMALL)
