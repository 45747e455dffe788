"""Unhealthy tokens, against a reference that merges one pair at a time and watches what is formed."""

import codecs
import html
import json
import re
import shlex
from collections import Counter
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import regex
import tokenizers

from bpe_scale import Tokenizer, evaluate_tokenizers, train_tokenizer
from bpe_scale.cli.commands import COMMANDS
from bpe_scale.corpus import tasks
from bpe_scale.documents.batch import BATCH_BYTES
from bpe_scale.encoding.families.byte_bpe import model_from_pairs
from bpe_scale.evaluation.health import Usage, check_health
from tests.encoding.families.characters import V1, mistral_as_json

SAMPLE = Path(__file__).parents[2] / "data" / "sample-0.parquet"
GLITCH = " Zqxvolturp"
TEXTS = [*pq.read_table(SAMPLE)["text"].to_pylist()[:150], GLITCH * 900]
TEXTS += ["=" * 16 + "\n" + " " * 13 + "x"] * 20 + [" the" * 100_000] * 3


def merged(chunk, merges):
    """A chunk's ids, and every id that was formed on the way."""
    ids, formed = [*chunk], []
    while found := [(*merges[pair], at) for at, pair in enumerate(pairwise(ids)) if pair in merges]:
        _, id, at = min(found)
        ids[at : at + 2] = [id]
        formed.append(id)
    return ids, formed


def is_partial(token):
    characters = regex.findall(rb"^[\x80-\xbf]+|[^\x80-\xbf][\x80-\xbf]*", token)
    return len(characters) > 1 and codecs.decode(token, errors="replace").encode() != token


def slow_health(model, texts):
    merges = {(left, right): (rank, id) for rank, (left, right, id) in enumerate(model.merges.tolist())}
    [pattern] = model.rules.patterns
    counts, formed, documents = Counter(), Counter(), Counter()
    for text in texts:
        seen = set()
        for chunk, times in Counter(regex.findall(pattern, text)).items():
            ids, on_the_way = merged(chunk.encode(), merges)
            counts.update(ids * times)
            formed.update(on_the_way * times)
            seen.update(ids)
        documents.update(seen)
    health = {kind: [] for kind in ("concentrated", "unreachable", "junk", "scaffold", "partial")}
    for id, token in enumerate(model.tokens):
        text = token.decode(errors="ignore")
        is_text = text.encode() == token
        own = [each for chunk in regex.findall(pattern, text) for each in merged(chunk.encode(), merges)[0]]
        for kind, holds in {
            "concentrated": counts[id] >= 100 and documents[id] <= 2,
            "unreachable": is_text and own != [id],
            "junk": is_text and regex.fullmatch(r"[^\p{L}\p{N}]{8,}", text),
            "scaffold": formed[id] and counts[id] / counts.total() < 5e-6 and counts[id] / formed[id] < 0.1,
            "partial": is_partial(token),
        }.items():
            if holds:
                health[kind].append(id)
    return health


@pytest.fixture(scope="module")
def evaluated(tmp_path_factory):
    """Trained with no pattern and used with one, so that some tokens are unreachable."""
    folder = tmp_path_factory.mktemp("health") / "it's here"
    words = [word for text in TEXTS[:-3] for word in re.findall(r" *[^ ]+", text)]
    pairs = train_tokenizer(texts=words, vocab_size=900, pattern="none", workers=1)._model.merges[:, :2]
    model = model_from_pairs(pairs.tolist(), (r" ?\p{L}+| ?[^\s\p{L}]+|\s+(?!\S)|\s+",))
    Tokenizer(model).save(folder / "base")
    (folder / "a.txt").write_text("\n--\n".join(TEXTS))
    page, options = folder / "page.html", {"document_separator": "\n--\n", "workers": 1}
    [entry] = evaluate_tokenizers(folder / "a.txt", folder / "base", html=page, **options)["tokenizers"]
    return model, entry, page.read_text()


def test_each_kind_is_what_the_reference_finds(evaluated):
    model, entry, _ = evaluated
    assert entry["health"] == slow_health(model, TEXTS)
    assert all(entry["health"].values())
    assert model.tokens.index(GLITCH.encode()) in entry["health"]["concentrated"]


def test_the_pages_command_removes_unhealthy_tokens_and_no_others(evaluated, tmp_path, monkeypatch):
    model, entry, page = evaluated
    monkeypatch.chdir(tmp_path)
    command = shlex.split(html.unescape(re.search("<pre>(.*)</pre>", page)[1]))
    assert command[:2] == ["bpe-scale", "prune"] and r"--document-separator=\n--\n" in command
    assert COMMANDS["prune"]([*command[2:], "--workers", "1"]) == 0
    gone = {*range(len(model.tokens))} - {*json.loads(Path("healthy/id_map.json").read_text())}
    assert gone == {*entry["removable_ids"]} < {id for ids in entry["health"].values() for id in ids}
    assert {GLITCH.encode(), b"=" * 8} <= {model.tokens[id] for id in gone}
    assert len(Tokenizer.load("healthy").encode(" " * 12)) == len(Tokenizer(model).encode(" " * 12))


def test_a_document_longer_than_a_task_counts_once(evaluated, tmp_path, monkeypatch):
    monkeypatch.setattr(tasks, "TASK_BYTES", 1000)
    (tmp_path / "a.txt").write_text("the end\n" * (BATCH_BYTES // 3))
    [entry] = evaluate_tokenizers(tmp_path, Tokenizer(evaluated[0]), workers=1)["tokenizers"]
    assert entry["documents_with"] == [min(count, 1) for count in entry["counts"]]
    assert entry["health"]["concentrated"] and not {*entry["health"]["concentrated"]} & {
        *entry["removable_ids"]
    }


def test_a_prefix_space_makes_no_token_unreachable(mistral_file, tmp_path):
    mistral_as_json(mistral_file(V1)).save(str(tmp_path / "base.json"))
    library = tokenizers.Tokenizer.from_file(str(tmp_path / "base.json"))
    model = Tokenizer.load(tmp_path / "base.json")._model
    ids, nothing = np.arange(259, 3000), np.zeros(len(model.tokens), np.int64)
    expected = [
        id for id in ids if [token.id for token in library.model.tokenize(library.id_to_token(id))] != [id]
    ]
    assert check_health(model, ids, Usage(nothing, nothing, 0)).ids["unreachable"] == expected
