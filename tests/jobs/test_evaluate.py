"""`evaluate`, against figures worked out with the tokenizers library."""

import json
import math
import os
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import regex
import tokenizers

from bpe_scale import BpeError, Tokenizer, convert_tokenizer, evaluate_tokenizers, train_tokenizer
from bpe_scale.cli.commands import COMMANDS
from bpe_scale.corpus import tasks
from bpe_scale.documents import batch
from bpe_scale.encoding.families.byte_bpe import model_from_pairs
from bpe_scale.evaluation import tally
from tests.runner.clusters import local_cluster

DATA = Path(__file__).parents[2] / "data"
BYTES = Tokenizer(model_from_pairs([], ()))
ROWS = [
    *pq.read_table(DATA / "sample-3.parquet").to_pylist(),
    {"text": None, "source": "prose"},
    {"text": "", "source": "blank"},
    {"text": " \n", "source": ""},
    {"text": "a quoted <|endoftext|> and a cafe\u0301", "source": None},
]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("evaluate") / "tokenizer"
    train_tokenizer(DATA / "sample-0.parquet", vocab_size=1200, pattern="cl100k", workers=1).save(folder)
    return folder


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    path = tmp_path_factory.mktemp("evaluate") / "corpus.parquet"
    pq.write_table(pa.Table.from_pylist(ROWS), path, row_group_size=50)
    return path


def worked_out(path, rows):
    """The counts by id, the overall figures, those of each group, and the ids that are not special."""
    oracle = tokenizers.Tokenizer.from_file(str(path))
    oracle.encode_special_tokens = True
    special = {id for id, token in oracle.get_added_tokens_decoder().items() if token.special}
    ordinary = sorted({*oracle.get_vocab().values()} - special)

    def figures(texts):
        counts = Counter(id for text in texts for id in oracle.encode(text, add_special_tokens=False).ids)
        tokens, size = counts.total(), len("".join(texts).encode())
        words = sum(len(regex.findall(r"\S+", text)) for text in texts)
        return counts, {
            "documents": len(texts),
            "bytes": size,
            "words": words,
            "tokens": tokens,
            "bytes_per_token": size / tokens if tokens else None,
            "tokens_per_word": tokens / words if words else None,
            "unigram_score": sum(n * math.log(n / tokens) for n in counts.values()) / len(texts),
            "vocab_used": len(counts) / len(ordinary),
            "rare": sum(n < 10 for n in counts.values()),
            "unused": len(ordinary) - len(counts),
        }

    sources = {row["source"] for row in rows}
    groups = {
        name: figures([row["text"] or "" for row in rows if row["source"] == name])[1] for name in sources
    }
    return *figures([row["text"] or "" for row in rows]), groups, ordinary


def assert_agrees(report, entry, path):
    counts, overall, groups, ordinary = worked_out(path, ROWS)
    found = Counter(
        id for ids in Tokenizer.load(path).encode_batch([row["text"] or "" for row in ROWS]) for id in {*ids}
    )
    assert {name: (report | entry)[name] for name in overall} == pytest.approx(overall, abs=1e-9)
    assert {group.pop("name"): pytest.approx(group, abs=1e-9) for group in entry["groups"]} == groups
    assert entry["counts"] == [counts[id] for id in range(entry["vocab_size"])]
    assert entry["documents_with"] == [found[id] for id in range(entry["vocab_size"])]
    assert entry["unused_ids"] == [id for id in ordinary if not counts[id]]
    assert entry["rare_ids"] == [id for id in ordinary if 0 < counts[id] < 10]


def test_every_figure_is_the_one_that_tokenizers_gives(corpus, trained):
    report = evaluate_tokenizers(corpus, trained, by="source")
    assert_agrees(report, report["tokenizers"][0], trained / "tokenizer.json")


def test_so_is_every_figure_of_several_published_models(corpus, hub_file):
    paths = [hub_file(name, "tokenizer.json") for name in ("openai-community/gpt2", "EleutherAI/pythia-70m")]
    report = evaluate_tokenizers(corpus, paths, by="source")
    for entry, path in zip(report["tokenizers"], paths, strict=True):
        assert entry["name"] == str(path)
        assert_agrees(report, entry, path)


def test_examples_are_the_longest_the_rarest_and_unused_tokens(corpus, trained):
    [entry], vocab = evaluate_tokenizers(corpus, trained)["tokenizers"], Tokenizer.load(trained).vocab
    longest, rarest, unused = entry["examples"].values()
    del vocab[1199]  # the special token
    assert [token["bytes"] for token in longest] == sorted(map(len, vocab.values()), reverse=True)[:12]
    assert [token["count"] for token in rarest] == sorted(filter(None, entry["counts"]))[:12]
    assert len({token["id"] for token in unused} & {*entry["unused_ids"]}) == 12
    assert entry["groups"] == []


def test_the_report_and_page_do_not_depend_on_tasks_workers_or_memory(corpus, trained, tmp_path, monkeypatch):
    def run(name, **options):
        report = evaluate_tokenizers(corpus, [trained, BYTES, trained], "source", tmp_path / name, **options)
        return report, (tmp_path / name).read_bytes()

    expected = run("a.html", workers=1)
    monkeypatch.setattr(tasks, "TASK_BYTES", 1)
    monkeypatch.setattr(batch, "BATCH_DOCUMENTS", 7)
    assert run("b.html", workers=2) == expected
    with pytest.raises(BpeError, match="too small") as refusal:
        run("c.html", memory="1M")
    assert run("c.html", memory=regex.findall(r"\d+M", str(refusal.value))[-1]) == expected


def test_equal_tokenizers_share_a_pass_that_is_not_called_an_earlier_run(corpus, trained, caplog):
    with caplog.at_level("INFO", "bpe_scale"):
        first, second = evaluate_tokenizers(corpus, [trained, Tokenizer.load(trained)])["tokenizers"]
    assert first["counts"] == second["counts"] and "earlier run" not in caplog.text


def test_a_cluster_gives_the_same_report(trained, tmp_path):
    with local_cluster(1) as client:
        report = evaluate_tokenizers(DATA, [trained, BYTES], "source", cluster=client, work_dir=tmp_path)
    assert report == evaluate_tokenizers(DATA, [trained, BYTES], "source", workers=1)


def test_a_byte_that_a_model_lacks_names_the_model_and_the_shard(tmp_path, hub_file):
    pq.write_table(pa.table({"text": [b"\xff"]}), tmp_path / "a.parquet")
    with pytest.raises(BpeError, match=r"a\.parquet, row 0 .*pythia.*: .* 0xFF"):
        evaluate_tokenizers(tmp_path, [BYTES, hub_file("EleutherAI/pythia-70m", "tokenizer.json")])


def test_with_a_work_dir_an_interrupted_run_keeps_its_finished_tasks(corpus, trained, tmp_path, monkeypatch):
    monkeypatch.setattr(tasks, "TASK_BYTES", 1)
    expected, real, done = (
        evaluate_tokenizers(corpus, [trained, BYTES], workers=1),
        tally.write_tally,
        [],
    )

    def interrupted_once(stem, *arguments):
        done.append(stem)
        if len(done) == 8:
            raise KeyboardInterrupt
        return real(stem, *arguments)

    monkeypatch.setattr(tally, "write_tally", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        evaluate_tokenizers(corpus, [trained, BYTES], workers=1, work_dir=tmp_path)
    assert evaluate_tokenizers(corpus, [trained, BYTES], workers=1, work_dir=tmp_path) == expected
    assert (len(done), len({*done}), os.listdir(tmp_path)) == (11, 10, [])


def test_json_lines_give_the_same_groups_and_count_skipped_records(corpus, tmp_path):
    path = tmp_path / "corpus.jsonl"
    path.write_text(
        "".join(json.dumps({"text": r["text"], "meta": {"of": r["source"]}}) + "\n" for r in ROWS)
    )
    expected = evaluate_tokenizers(corpus, BYTES, by="source")
    assert evaluate_tokenizers(path, BYTES, by="meta.of") == expected | {"by": "meta.of"}
    path.write_text(path.read_text() + "{cut\n")
    report = evaluate_tokenizers(path, BYTES, on_bad_record="skip")
    assert (report["skipped"], report["documents"]) == (1, len(ROWS) + 1)


def test_a_key_that_no_record_has_is_refused(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"text": "a", "language": "en"}\n')
    with pytest.raises(BpeError, match="No document has a value for"):
        evaluate_tokenizers(tmp_path, BYTES, by="lang")


def test_a_pattern_goes_to_the_tokenizers_that_store_none(corpus, trained, tmp_path):
    convert_tokenizer(trained, "tiktoken", ranks := tmp_path / "ranks.tiktoken")
    (tmp_path / "ranks.tiktoken.bpe_scale.json").unlink()

    def tokens(sources, **options):
        return [entry["tokens"] for entry in evaluate_tokenizers(corpus, sources, **options)["tokenizers"]]

    [own] = tokens(trained)
    assert tokens([trained, ranks], pattern="cl100k") == [own, own]
    assert tokens([trained, ranks], regex=".") == [own, *tokens(ranks, regex=".")] != [own, own]
    with pytest.raises(BpeError, match="stores its own pattern"):
        tokens([trained, trained], regex=".")
    with pytest.raises(BpeError, match="stores no split pattern"):
        tokens([trained, ranks])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "sourse"}, 'has no column "sourse".*pick one with `by`'),
        ({"by": "text"}, "Give a column of labels"),
        ({"by": ["source"]}, "Give a column of labels"),
        ({"tokenizer": []}, "no tokenizer to evaluate"),
        ({"tokenizer": [BYTES, "missing"]}, "no tokenizer at missing"),
        ({"tokenizer": 3}, "Give a path"),
        ({"html": "ftp://127.0.0.1/page.html"}, "is a URI"),
        ({"rank": 0}, "no option 'rank'"),
    ],
)
def test_bad_arguments_are_refused(corpus, options, message):
    with pytest.raises(BpeError, match=message):
        evaluate_tokenizers(corpus, **{"tokenizer": BYTES} | options)


def test_a_corpus_with_no_text_or_no_columns_is_refused(tmp_path):
    (tmp_path / "a.txt").write_text("\n\n")
    with pytest.raises(BpeError, match="hold no text"):
        evaluate_tokenizers(tmp_path, BYTES, lines=True)
    with pytest.raises(BpeError, match="text files have none"):
        evaluate_tokenizers(tmp_path, BYTES, by="source")


def test_the_command_prints_the_report_as_json_and_nothing_else(corpus, trained, tmp_path, capsys):
    flags = [
        "--shards",
        corpus,
        "--tokenizer",
        trained,
        trained,
        "--by",
        "source",
        "--html",
        tmp_path / "a.html",
    ]
    assert COMMANDS["evaluate"]([*map(str, flags), "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == evaluate_tokenizers(corpus, [trained] * 2, by="source")
    assert (tmp_path / "a.html").is_file()


def test_the_table_lines_up_and_spells_out_control_characters(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    BYTES.save("tokenizer")
    pq.write_table(
        pa.table({"text": ["ab ab", "\x1b\x9b", ""], "kind": ["中文", "\x1b[2J\n", None]}), "a.parquet"
    )
    assert COMMANDS["evaluate"](["--shards", "a.parquet", "--by", "kind"]) == 0
    _, _, by_group, examples = capsys.readouterr().out.split("\n\n")
    assert by_group.splitlines() == [
        r"kind        tokenizer  tokens  bytes/token  tokens/word  unigram score  in use  rare  unused",
        r"中文        tokenizer       5        1.000        2.500          -5.27    1.2%     3     253",
        r"\x1b[2J\n   tokenizer       3        1.000        3.000          -3.30    1.2%     3     253",
        r"(no value)  tokenizer       0            -            -           0.00    0.0%     0     256",
    ]
    assert examples.startswith(r'tokenizer  rarest  "\x1b" " " "\x9b" "\xc2" "a"')
