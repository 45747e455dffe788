import re
import runpy
import sys
from contextlib import suppress

import pytest

from bpe_scale import Tokenizer, __version__
from bpe_scale.__main__ import COMMANDS, main
from tests.conftest import ROOT


@pytest.fixture(autouse=True)
def two_shards(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.txt").write_text("ab")
    (tmp_path / "b.txt").write_text("xy")


def train(flags):
    assert main(["train", "--min-frequency", "1", "--workers", "1", *flags.split()]) == 0
    return Tokenizer.load("tokenizer")


@pytest.mark.parametrize("command", COMMANDS)
def test_every_flag_that_takes_a_list_adds_up(command, monkeypatch):
    parser = COMMANDS[command].parser()
    for action in parser._actions:
        monkeypatch.setattr(action, "required", False)
    lists = [action for action in parser._actions if action.option_strings and action.nargs in ("+", "*")]
    assert lists or "--shards" not in parser.format_help()
    for action in lists:
        flag = action.option_strings[0]
        values = getattr(parser.parse_args([flag, "1", "2", flag, "3"]), action.dest)
        assert [*map(float, values)] == [1, 2, 3]


def test_repeated_shards_and_special_tokens_are_all_used_and_replace_the_default():
    tokenizer = train("--shards a.txt --special <a> --shards b.txt --special <b> <a>")
    assert tokenizer.merges == [(b"a", b"b"), (b"x", b"y")]
    assert [*tokenizer.special_tokens] == ["<a>", "<b>"]


def test_repeated_counts_are_all_used_and_reading_flags_beside_them_are_named(capsys):
    for name in "ab":
        assert main(["count", "--shards", f"{name}.txt", "--out", name]) == 0
    assert train("--counts a --counts b:2 --column body").merges == [(b"x", b"y"), (b"a", b"b")]
    assert re.search("warning: .*--column", capsys.readouterr().err)


def test_a_flag_of_one_value_takes_the_last_and_names_the_others(capsys):
    tokenizer = train("--shards a.txt b.txt --vocab-size 300 --vocab-size 258 --out tokenizer --workers 1")
    assert tokenizer.vocab_size == 258
    warnings = re.findall("warning: (.*)", capsys.readouterr().err)
    assert warnings == ["--vocab-size takes one value. Using the last, 258, and not 300."]


@pytest.mark.parametrize("command", [[], ["train"]])
def test_the_version_is_printed(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([*command, "--version"])
    assert capsys.readouterr().out == f"bpe-scale {__version__}\n"


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_runs_as_a_module(command, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["python", "--help"])
    with pytest.raises(SystemExit, match="0"):
        runpy.run_module(f"bpe_scale.{command}", run_name="__main__")
    assert capsys.readouterr().out.startswith(f"usage: bpe-scale {command} ")


@pytest.mark.parametrize("command", ["train", "count", "encode", "show", "decode", "convert"])
def test_the_help_of_pattern_gives_the_commands_own_default(command):
    (flag,) = (action for action in COMMANDS[command].parser()._actions if action.dest == "pattern")
    assert ("(default: qwen35" if command in ("train", "count") else "the tokenizer's own") in flag.help


def test_the_changelog_begins_with_this_version():
    assert re.findall("^## (.*)", (ROOT / "CHANGELOG.md").read_text(), re.MULTILINE)[0] == __version__


@pytest.mark.parametrize("line", ["URI", "train URI", "train --workers URI", "train --out URI --out b"])
def test_a_password_is_not_echoed(line, capsys):
    with suppress(SystemExit):
        main(line.replace("URI", "s3://me:hunter2@bucket/a").split())
    error = capsys.readouterr().err
    assert "s3://***@bucket/a" in error and "hunter2" not in error
