import io
import json
import pickle
import sys
from pathlib import Path

import pytest

from bpe_scale import Tokenizer, encode_shards
from bpe_scale.cli.commands import COMMANDS
from bpe_scale.encoding.families.byte_bpe import model_from_pairs
from bpe_scale.splitting.patterns import NAMED

MODEL = model_from_pairs([(97, 98), (32, 256)], NAMED["gpt2"], ["<|endoftext|>"])  # ab, " ab"


@pytest.fixture
def run(tmp_path, monkeypatch, capsysbinary):
    """Runs the command beside a folder `tokenizer`. Gives its status, output and errors."""
    monkeypatch.chdir(tmp_path)
    Tokenizer(MODEL).save("tokenizer")

    def run(*flags, stdin=b""):
        monkeypatch.setattr("sys.stdin", None if stdin is None else io.TextIOWrapper(io.BytesIO(stdin)))
        status, (out, error) = COMMANDS["decode"](flags), capsysbinary.readouterr()
        return status, out, error.decode()

    return run


@pytest.mark.parametrize("listing", ["256 257 99", "[256, 257, 99]\n", "256,257,99", "256\r\n257\r\n99\r\n"])
def test_ids_come_as_arguments_or_on_standard_input(run, listing):
    assert run(listing) == run(*listing.split()) == (0, b"ab abc", "")
    assert run(stdin=listing.encode()) == run(stdin=listing.encode("utf-8-sig")) == (0, b"ab abc", "")


def test_a_closed_standard_input_is_refused(run):
    status, _, error = run(stdin=None)
    assert status == 1
    assert "Standard input is closed" in error


def test_a_pipe_gets_the_exact_bytes(run):
    assert run(*map(str, range(256)))[1] == bytes(range(256))
    assert run("[]") == (0, b"", "")


def test_a_terminal_gets_controls_spelled_out_and_a_line_end(run, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert run("27 9 255 97")[1].decode() == "\\x1b\t\ufffda\n"


def test_mask_marks_what_is_learned_and_text_cannot_forge_a_mark(run, monkeypatch):
    Path("t.jinja").write_text("{% for m in messages %}{{ m.content }}<|endoftext|>{% endfor %}")
    turns = [{"role": "user", "content": "⟦é⟧\x1b[42m"}, {"role": "assistant", "content": "ab é"}]
    Path("chat.jsonl").write_text(json.dumps({"messages": turns}))
    encode_shards(
        "chat.jsonl", "tokenizer", "chats", chat=True, chat_template="t.jinja", workers=1, quiet=True
    )
    flags = "--tokens", "chats", "--document", "0", "--mask"
    assert run(*flags)[1].decode() == "\\u27e6é\\u27e7\\x1b[42m<|endoftext|>⟦ab é<|endoftext|>⟧"
    assert run(*flags, "--skip-special", "--separator", "|")[1].decode().endswith("m|⟦ab| |\ufffd|\ufffd⟧")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("NO_COLOR", "")
    assert run(*flags, "--skip-special")[1].decode() == "⟦é⟧\\x1b[42m\x1b[30;42mab é\x1b[0m\n"
    assert "Give --tokens and --document" in run("97", "--mask")[2]


def test_skip_special_leaves_no_token_and_no_separator(run):
    assert run("256 258 99")[1] == b"ab<|endoftext|>c"
    assert run("256 258 99", "--skip-special")[1] == b"abc"
    assert run("256 258 99", "--skip-special", "--separator", "|")[1] == b"ab|c"


def test_a_separator_shows_the_tokens_of_pickled_results_one_by_one(run, tmp_path):
    (tmp_path / "bpe_results.pkl").write_bytes(pickle.dumps(({(97, 98): 256}, [], 1)))
    printed = run("256 195 169 99", "--tokenizer", "bpe_results.pkl", "--separator", r"\t")[1]
    assert printed.decode() == "ab\t\ufffd\t\ufffd\tc"


def test_a_stored_document_decodes_only_with_its_own_tokenizer(run, tmp_path):
    (tmp_path / "a.txt").write_text("first\nab é\n", "utf-8")
    encode_shards("a.txt", lines=True, workers=1)
    assert run("--tokens", "tokens", "--document", "1")[1].decode() == "ab é<|endoftext|>"
    assert (
        run("--tokens", "tokens", "--document", "0", "--skip-special", "--separator", "-")[1] == b"f-i-r-s-t"
    )
    assert "There is no document 2" in run("--tokens", "tokens", "--document", "2")[2]
    Tokenizer(model_from_pairs([(98, 97), (32, 256)], NAMED["gpt2"], ["<|endoftext|>"])).save("other")
    assert "another tokenizer" in run("--tokens", "tokens", "--document", "1", "--tokenizer", "other")[2]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["97", "259"], "The id 259 is outside"),
        (["97", "-100"], "The id -100 is outside"),
        (["97", "1.5"], "'1.5' is not an id"),
        (["[[97], [98]]"], "is not an id"),
        (["9" * 5000], "is not an id"),
        (["--tokens", "tokens"], "go together"),
        (["--document", "0"], "go together"),
        (["97", "--tokens", "tokens", "--document", "0"], "Give one of them"),
    ],
)
def test_bad_input_is_refused_and_prints_no_text(run, flags, message):
    status, out, error = run(*flags)
    assert (status, out) == (1, b"")
    assert message in error


def test_skip_special_leaves_out_whatever_was_put_around_a_document(run, tmp_path):
    (tmp_path / "a.txt").write_text("a#b")
    encode_shards("a.txt", bos="#", eos="#", workers=1)
    assert run("--tokens", "tokens", "--document", "0")[1] == b"#a#b#"
    assert run("--tokens", "tokens", "--document", "0", "--skip-special")[1] == b"a#b"


def test_a_flag_that_does_not_apply_is_named(run):
    Tokenizer(model_from_pairs([], NAMED["gpt2"])).save("plain")
    assert "--skip-special changes nothing" in run("97", "--skip-special", "--tokenizer", "plain")[2]


def test_a_folder_encoded_without_the_configs_tokens_still_decodes(run, tmp_path):
    (tmp_path / "a.txt").write_text("ab c")
    encode_shards("a.txt", workers=1)
    (tmp_path / "tokenizer/tokenizer_config.json").write_text('{"pad_token": "<pad>"}')
    assert "<pad>" in Tokenizer.load("tokenizer").special_tokens
    assert run("--tokens", "tokens", "--document", "0")[:2] == (0, b"ab c<|endoftext|>")
