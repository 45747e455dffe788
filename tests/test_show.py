import dataclasses
import io
import json

import pytest

from bpe_scale import Tokenizer
from bpe_scale.cli.commands import COMMANDS
from bpe_scale.encoding.families.byte_bpe import model_from_pairs
from bpe_scale.splitting.patterns import NAMED

MODEL = model_from_pairs([(97, 98), (32, 256), (0xC3, 0xA9)], NAMED["gpt2"], ["<end>"])  # ab, " ab", é


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs the command beside a folder `tokenizer`. Gives its status, output and errors."""
    monkeypatch.chdir(tmp_path)
    Tokenizer(MODEL).save("tokenizer")

    def run(*flags, stdin=b""):
        monkeypatch.setattr("sys.stdin", None if stdin is None else io.TextIOWrapper(io.BytesIO(stdin)))
        return COMMANDS["show"](flags), *capsys.readouterr()

    return run


def test_each_token_gets_a_line_with_its_id(run):
    assert run("é abc") == (0, '258  "é"\n257  " ab"\n 99  "c"\n', "")


def test_a_closed_standard_input_is_refused(run):
    status, _, error = run(stdin=None)
    assert status == 1
    assert "Standard input is closed" in error


def test_controls_quotes_and_partial_characters_are_spelled_out(run):
    lines = run('\x1b\n"\\ü')[1].splitlines()
    assert [line[5:] for line in lines] == [r'"\x1b"', r'"\n"', r'"\""', r'"\\"', r'"\xc3"', r'"\xbc"']


@pytest.mark.parametrize(
    ("flags", "ids"),
    [
        (["ab<end>"], [256, *b"<end>"]),
        (["ab<end>", "--parse-special"], [256, 259]),
        ([""], []),
        (["a\udcff"], [97, 255]),  # how Python hands over an argument that is not UTF-8
    ],
)
def test_ids_prints_only_a_json_list(run, flags, ids):
    assert json.loads(run("--ids", *flags, stdin=b"unused")[1]) == ids


@pytest.mark.parametrize(
    ("saved", "flags"),
    [("utf-8", []), ("utf-8-sig", []), *((name, ["--encoding", name]) for name in ("utf-16", "cp1252"))],
)
def test_a_file_and_standard_input_are_read_whole_with_their_line_ends(run, tmp_path, saved, flags):
    (tmp_path / "a.txt").write_bytes(content := "é\r\nab\n".encode(saved))
    expected = (0, "[258, 13, 10, 256, 10]\n", "")
    assert run("--ids", "--file", "a.txt", *flags) == run("--ids", *flags, stdin=content) == expected


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "Byte 3 of standard input is not valid utf-8. Name the encoding with --encoding."),
        (["--file", "absent.txt"], "Cannot read absent.txt"),
        (["a", "--file", "a.txt"], "There is text both on the command line and in --file."),
        (["--encoding", "utf-9"], "--encoding utf-9 is unknown"),
        (["a", "--tokenizer", "absent"], "There is no tokenizer at absent"),
        (["a", "--pattern", "o200k"], "stores its own pattern"),
    ],
)
def test_bad_input_is_refused_and_prints_no_tokens(run, flags, message):
    status, out, error = run(*flags, stdin="café!".encode("latin-1"))
    assert (status, out) == (1, "")
    assert message in error


def test_a_flag_that_does_not_apply_is_named(run):
    Tokenizer(model_from_pairs([], NAMED["gpt2"])).save("plain")
    status, out, error = run("a", "--ids", "--encoding", "utf-16", "--parse-special", "--tokenizer", "plain")
    assert (status, out) == (0, "[97]\n")
    assert "--encoding is for" in error
    assert "--parse-special changes nothing" in error


def test_missing_bytes_are_dropped_only_on_request(run):
    byte_ids = MODEL.byte_ids.copy()
    byte_ids[4] = -1
    tokens = [None if token == b"\4" else token for token in MODEL.tokens]
    Tokenizer(dataclasses.replace(MODEL, byte_ids=byte_ids, tokens=tokens)).save("tokenizer", overwrite=True)
    assert "--drop-missing-bytes" in run("a\4b")[2]
    assert run("a\4b", "--ids", "--drop-missing-bytes") == (0, "[97, 98]\n", "")
