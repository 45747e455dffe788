"""`encode --chat` as a job: bad records, runaway templates, resuming and clusters."""

import json
import shutil
import subprocess
import sys
from datetime import datetime
from types import SimpleNamespace

import pytest

from bpe_scale import BpeError, encode_shards, verify_tokens
from bpe_scale.chat import encoding, process
from tests.chat.chats import TEMPLATE, chat, encode, stored, texts, write_rows
from tests.jobs.results import files_in
from tests.runner.clusters import local_cluster

REJECTED = [{"role": "narrator", "content": "Once"}]


@pytest.fixture
def shards(tmp_path):
    (folder := tmp_path / "shards").mkdir()
    for name in "ab":
        write_rows(folder / f"{name}.jsonl", [chat(name, f"the {number}") for number in range(5)])
    return folder


def test_a_rejected_conversation_is_a_bad_record_that_keeps_its_place(tmp_path, model):
    rows = [chat("a", "b"), *[chat("a" * 50, "c")] * 3, REJECTED, chat("a", "d"), {"messages": 1}]
    wordy = "{{ 'the ' * 50000 }}" + TEMPLATE  # so that the batch comes back in parts
    with pytest.raises(BpeError, match=r'chats\.jsonl, line 5: .*No narrators.*on_bad_record="skip"'):
        encode(tmp_path, model, rows, wordy)
    assert encode(tmp_path, model, rows, wordy, on_bad_record="skip")["skipped records"] == 2
    assert [learned[:1] for _, learned in texts(tmp_path, model)] == [*"bccc", "", "d", ""]


def test_a_job_with_nothing_to_learn_is_refused_unless_it_is_one_ranks_share(tmp_path, model):
    with pytest.raises(BpeError, match="No token of the 2 conversations"):
        encode(tmp_path, model, [chat("a"), chat("b")])
    assert not [*tmp_path.rglob("manifest.json")]
    assert encode(tmp_path, model, [chat("a")], rank=0, world_size=2)["tokens to learn"] == 0
    with pytest.raises(BpeError, match="No token of the 1 conversations"):  # the last rank sees them all
        encode(tmp_path, model, tmp_path / "chats.jsonl", rank=1, world_size=2)


DOUBLING = "{% set n = namespace(s='ab') %}{% for _ in range(60) %}{% set n.s = n.s ~ n.s %}{% endfor %}"
RUNAWAYS = {
    "loops": (
        "{% for _ in range(99999) %}{% for _ in range(99999) %}{% endfor %}{% endfor %}",
        "was stopped",
    ),
    "a power": ("{{ (messages | length + 7) ** 99999999 > 1 }}", "was stopped"),
    "doubling": (DOUBLING, "memory grows"),
    "padding": ("{{ messages[0].role.center(10 ** 9) }}", "memory grows"),
    "long text": ("{{ messages[0].role * 10 ** 6 }}", "makes 4,000,0.. bytes"),
    "recursion": ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "recursion"),
}


@pytest.mark.parametrize(("code", "cause"), RUNAWAYS.values(), ids=RUNAWAYS)
def test_a_template_that_runs_away_is_stopped(tmp_path, model, monkeypatch, code, cause):
    monkeypatch.setattr(process, "SECONDS", 0.3 if cause == "was stopped" else 5)
    template = "{% if messages[0].content == 'go' %}" + code + "{% endif %}" + TEMPLATE
    with pytest.raises(BpeError, match=f"line 2: .*{cause}"):
        encode(tmp_path, model, [chat("a", "b"), chat("go", "b")], template)


def test_flags_and_templates_that_cannot_work_are_refused_before_any_output(tmp_path, model, shards):
    with pytest.raises(BpeError, match=r"template\.jinja cannot be used: line 2 is not valid"):
        encode(tmp_path, model, shards, "a\n{% for %}")
    with pytest.raises(BpeError, match="Leave out `bos` and `eos`"):
        encode(tmp_path, model, shards, eos="<s>")
    with pytest.raises(BpeError, match="Add chat=True"):
        encode_shards(shards, model, tmp_path / "tokens", chat_template="template.jinja")
    (bare := tmp_path / "bare").mkdir()
    shutil.copy(model / "tokenizer.json", bare)
    with pytest.raises(BpeError, match="no default chat template"):
        encode(tmp_path, bare, shards)
    with pytest.raises(BpeError, match="--memory"):
        encode(tmp_path, model, shards, memory="150M")
    assert not (tmp_path / "tokens").exists()


def test_conversations_with_tools_take_the_template_of_that_name(tmp_path, model, caplog):
    folder = shutil.copytree(model, tmp_path / "model")
    (folder / "chat_template.jinja").write_text(TEMPLATE.replace("tool_calls", "nothing"))
    (folder / "additional_chat_templates").mkdir()
    (folder / "additional_chat_templates" / "tool_use.jinja").write_text("Tools!" + TEMPLATE)
    call = {"role": "assistant", "content": "", "tool_calls": [{"function": {"name": "f", "arguments": {}}}]}
    encode(tmp_path, folder, [{"messages": [*chat("a"), call], "tools": [{}]}, chat("a")])
    assert [(text[:3], learned) for text, learned in texts(tmp_path, model)] == [
        ("Too", "f({})<|end|>"),
        ("<s>", ""),
    ]
    assert "1 conversations have nothing to learn" in caplog.text


def test_ranks_and_resumed_runs_keep_the_first_date(tmp_path, model, shards, monkeypatch):
    def on(day, template="{{ strftime_now('%d') }}" + TEMPLATE, **options):
        clock = SimpleNamespace(now=lambda: datetime(2031, 1, day), fromisoformat=datetime.fromisoformat)
        monkeypatch.setattr(encoding, "datetime", clock)
        encode(tmp_path, model, shards, template, overwrite=False, world_size=2, **options)

    on(11, rank=0)
    on(12, rank=1)
    whole, files = stored(tmp_path), files_in(tmp_path / "tokens")
    assert [text[:2] for text, _ in texts(tmp_path, model)] == ["11"] * 10
    damaged = min((tmp_path / "tokens").glob("*.mask"))
    damaged.write_bytes(bytes(damaged.stat().st_size))
    with pytest.raises(BpeError, match="damaged"):
        verify_tokens(tmp_path / "tokens", quiet=True)
    on(13, rank=0)
    on(13, rank=1)
    assert stored(tmp_path) == whole
    assert len(files_in(tmp_path / "tokens").items() & files.items()) == 3  # of the task that was sound
    with pytest.raises(BpeError, match="--overwrite"):
        on(13, TEMPLATE, rank=0)


def test_workers_and_dask_give_the_same_tokens(tmp_path, model, shards):
    summary = encode(tmp_path, model, shards, workers=2)
    local = stored(tmp_path)
    assert summary["tokens to learn"] == sum(sum(mask) for _, mask in local) > 0
    shutil.rmtree(tmp_path / "tokens")
    with local_cluster(1, threads=2) as client:
        encode(tmp_path, model, shards, workers=2, cluster=client)
    assert stored(tmp_path) == local


def test_a_plain_job_loads_nothing_of_chats_readers_or_other_writers(tmp_path, model):
    (tmp_path / "a.jsonl").write_text(json.dumps({"text": "a"}))
    code = (
        "import sys, bpe_scale; bpe_scale.encode_shards(*sys.argv[1:], workers=1, eos='none'); "
        "parts = 'chat tokens.read tokens.samples tokens.write.exports tokens.write.kept store.fetch'; "
        "unused = {'jinja2', *(f'bpe_scale.{part}' for part in parts.split())}; "
        "sys.exit(' '.join(unused & {*sys.modules}) or 0)"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path / "a.jsonl", model, tmp_path / "out"], check=True)
