import os
import subprocess
import sys

import pytest

from bpe_scale.errors import BpeError
from bpe_scale.splitting.pattern.compiled import compile_pattern
from tests.splitting.scanning import scan_texts

START = """
import sys
from bpe_scale.splitting import dialect
from bpe_scale.splitting.pattern import compiled
from bpe_scale.splitting import patterns
(pattern,) = patterns.NAMED["cl100k"]
assert compiled.compile_pattern(dialect.from_oniguruma(dialect.to_oniguruma(pattern)))
print("regex" in sys.modules, "bpe_scale.splitting.pattern.syntax" in sys.modules)
"""
JOBS = """
import sys
from bpe_scale import encode_shards, train_tokenizer
train_tokenizer(shards="a.jsonl", out="tokenizer", vocab_size=260, workers=1)
encode_shards(shards="a.jsonl", tokenizer="tokenizer", out="tokens", workers=1)
print({name.rpartition(".")[2] for name in sys.modules} & {"regex", "nfa", "dfa", "translation"})
"""


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("BPE_SCALE_CACHE", str(tmp_path))
    compile_pattern.cache_clear()
    return tmp_path


def test_a_second_run_imports_neither_regex_nor_the_compiler(cache):
    runs = [subprocess.check_output([sys.executable, "-c", START], text=True, env=os.environ) for _ in "12"]
    assert runs == ["True True\n", "False False\n"]


def test_a_job_with_a_named_pattern_compiles_nothing(cache, tmp_path):
    (tmp_path / "a.jsonl").write_text('{"text": "the tide is out"}')
    assert subprocess.check_output([sys.executable, "-c", JOBS], text=True, cwd=tmp_path) == "set()\n"
    assert not [*cache.glob("pattern-*")]


def test_tables_are_kept_in_the_process(cache):
    assert compile_pattern("a+") is compile_pattern("a+")


DAMAGE = {
    "last byte": lambda content: content[:-1] + b"\xff",
    "zero-filled": lambda content: bytes(len(content)),
    "zero-filled after the first page": lambda content: content[:4096].ljust(len(content), b"\0"),
    "cut short": lambda content: content[: len(content) // 2],
    "empty": lambda content: b"",
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_damaged_tables_are_compiled_again(cache, damage):
    first = compile_pattern("a+")
    (stored,) = cache.glob("pattern-*")
    sound = stored.read_bytes()
    stored.write_bytes(damage(sound))
    compile_pattern.cache_clear()
    assert [table.tobytes() for table in compile_pattern("a+")] == [table.tobytes() for table in first]
    assert stored.read_bytes() == sound


def test_each_pattern_has_its_own_tables():
    assert [scan_texts(compile_pattern(p), ["aabb"]) for p in ("a", "b")] == [
        ["a", "a", "bb"],
        ["aa", "b", "b"],
    ]


def test_a_pattern_beyond_the_compiler_warns_once_a_run(cache, caplog):
    for _ in ("cold", "warm"):
        assert compile_pattern("(?<=a)b") is compile_pattern("(?<=a)b") is None
        (message,) = caplog.messages
        assert "look-behind" in message and "slower" in message and "Unicode" in message
        caplog.clear()
        compile_pattern.cache_clear()


def test_an_invalid_pattern_is_an_error(cache):
    with pytest.raises(BpeError, match="not valid"):
        compile_pattern("[a")
