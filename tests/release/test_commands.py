"""The release's commands give what they gave, and take its finished output for their own."""

import json
import pickle
from pathlib import Path

import pytest

from tests.release.meaning import files, meaning
from tests.release.scenario import COMMANDS, HERE, command_lines, make, run


@pytest.mark.parametrize("output", [name for name in COMMANDS if name != "report.html"])
def test_a_command_gives_the_same_output(output, released):
    make(output, out=f"new-{output}")
    assert meaning(output, f"new-{output}") == meaning(output, output)


def test_evaluate_gives_the_same_figures(released):
    def holds(new, old):
        if isinstance(old, dict):
            return all(holds(new[key], old[key]) for key in old)
        if isinstance(old, list):
            return len(new) == len(old) and all(map(holds, new, old))
        return new == pytest.approx(old)

    report = run("evaluate", "--shards", "corpus", "--tokenizer", "tokenizer", "extended", "--json")
    assert holds(json.loads(report), released["report"])


@pytest.mark.parametrize("output", COMMANDS)
def test_a_command_succeeds_on_its_finished_output(output, released):
    before = meaning(output, output)
    assert before
    for words in command_lines(output):  # whole after each rank, too
        run(*words)
        assert meaning(output, output) == before


@pytest.mark.parametrize("output", ["tokens", "ranked-tokens"])
def test_a_pickled_dataset_outlives_running_its_command_again(output, released):
    make(output)
    data = pickle.loads(Path(f"{output}.pickle").read_bytes())
    assert [row.tolist() for row in data] == released["ids"][output]


@pytest.mark.parametrize("output", ["tokens", "ranked-tokens", "counts", "ranked-counts", "shards"])
@pytest.mark.parametrize("finished", [True, False])
def test_a_command_completes_an_output_that_lacks_a_file(output, finished, released):
    before = meaning(output, output)
    min(Path(output).glob("*00000-*[0-9a-f].[bp]*")).unlink()
    if not finished:
        for manifest in Path(output).glob("*.json"):
            manifest.unlink()
    make(output)
    assert meaning(output, output) == before


@pytest.mark.parametrize("output", ["tokenizer", "tokens", "counts", "shards", "extended", "wordpiece"])
def test_a_finished_output_is_still_kept_from_another_corpus(output, released):
    before = files(output)
    with Path("corpus/a1.jsonl").open("a") as shard:
        shard.write(json.dumps({"text": "qzqz " * 500}) + "\n")
    with pytest.raises(AssertionError, match=r"status 1$"):
        make(output)
    assert files(output) == before


# A corpus of one file is one task, however small files are bundled.
JSONL, PARQUET, TXT = (f"--shards {HERE}/corpus/{name}" for name in ("a1.jsonl", "b1.parquet", "c.txt"))
FINGERPRINTS = [
    (f"encode {TXT}", "tokenizer", "0d8e030e36b99b4b"),
    (f"encode {TXT} --tokenizer mixed", "tokenizer", "f1f0f8e4cf4cae6e"),
    (f"encode {TXT} --tokenizer with-steps.json", "tokenizer", "77b585e886fc95d6"),
    (f"encode {TXT} --tokenizer ranks.tiktoken --eos </s>", "tokenizer", "f1f0f8e4cf4cae6e"),
    (f"encode {TXT}", "job", "a104874b7b58e52c"),
    (f"encode {TXT} --lines --encoding latin-1", "job", "62cf6a954bb44c21"),
    (f"encode {TXT} --document-separator ,", "job", "01b608a624e7fc69"),
    (f"encode {JSONL} --column title --on-bad-record skip", "job", "3f2bdb1759d31101"),
    (
        f"encode {PARQUET} --dtype uint16 --eos none --bos <|endoftext|> --parse-special",
        "job",
        "50849ee75ed78eea",
    ),
    (f"count {TXT}", "job", "7f9f5de3c1f84663"),
    (f"count {JSONL} --regex [a-z]+", "job", "d654744e3ae8c46b"),
    (f"count {PARQUET} --pattern o200k --special <s>", "job", "24c42086225f28f1"),
    (f"train {JSONL} --vocab-size 300", "job", "1fe91c8134923089"),
    (f"train {JSONL} --min-frequency 3 --max-token-bytes 4 --byte-order gpt2", "job", "d03dc529ee9feda5"),
    ("train --counts counts:0.5 --vocab-size 300", "job", "a198fa772f57b77b"),
    (f"extend {JSONL} --tokenizer tokenizer --add 5", "job", "b2512795497d283f"),
    (f"extend {JSONL} --tokenizer vocab.txt --cased --interval 20", "job", "9552e440d527217f"),
    (f"shard {PARQUET}", "job", "bd49b310febc0a37"),
    ("export --to datatrove --tokenizer-name ours --shuffle 1 --val-fraction 0.1", "job", "149c3ff0f2f7959b"),
]
MANIFESTS = {"encode": "manifest", "count": "_manifest", "shard": "_shards", "export": "export"}


@pytest.mark.parametrize(("line", "field", "fingerprint"), FINGERPRINTS)
def test_a_fingerprint_is_the_same(line, field, fingerprint, released):
    """A change to one would void every folder, or every resume, that holds it."""
    words = line.split()
    run(*words, "--out", "new")
    manifest = json.loads(Path("new", MANIFESTS.get(words[0], "bpe_scale") + ".json").read_bytes())
    assert manifest.get("facts", manifest)[field] == fingerprint
