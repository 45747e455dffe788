"""A program or script that was written for the release still runs."""

import json
import runpy
import sys
from pathlib import Path

import pytest

import bpe_scale
from tests.release import surface

RELEASE = json.loads((Path(__file__).parents[1] / "fixtures" / "release-0.1.0.json").read_bytes())
AT_LEAST_AS_FREE = {0: [0], 1: [1, "?", "+", "*"], "?": ["?", "*"], "+": ["+", "*"], "*": ["*"]}


def test_every_name_is_still_exported():
    assert {*RELEASE["names"]} <= {*bpe_scale.__all__}
    assert issubclass(bpe_scale.BpeError, Exception)


@pytest.mark.parametrize("command", RELEASE["flags"])
def test_every_flag_still_takes_what_it_took(command):
    old, new = RELEASE["flags"][command], surface.flags(command)
    assert old.keys() <= new.keys()
    for name, flag in new.items():
        assert not flag["required"] or old[name]["required"], name
    for name, flag in old.items():
        assert new[name]["values"] in AT_LEAST_AS_FREE[flag["values"]], name
        if flag["choices"] and new[name]["choices"]:
            assert {*flag["choices"]} <= {*new[name]["choices"]}, name


@pytest.mark.filterwarnings("ignore:.*found in sys.modules")
@pytest.mark.parametrize("command", RELEASE["flags"])
def test_every_command_still_runs_as_a_module(command, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [command, "--help"])
    with pytest.raises(SystemExit, match=r"^0$"):
        runpy.run_module(f"bpe_scale.{command}", run_name="__main__")
    assert "--verbose" in capsys.readouterr().out


@pytest.mark.parametrize("name", RELEASE["members"])
def test_every_signature_still_takes_the_same_calls(name):
    old, new = RELEASE["members"][name], surface.members()[name]
    if old is None:
        assert new is None
        return
    by_name = {each: (place, kind, default) for place, (each, kind, default) in enumerate(new)}
    for place, (each, kind, default) in enumerate(old):
        if kind == "POSITIONAL_OR_KEYWORD":
            assert by_name[each][:2] == (place, kind), each
        if default is not None:
            assert by_name[each][2] == default, each
    required = [
        {each for each, kind, default in side if not default and "VAR_" not in kind} for side in (old, new)
    ]
    assert required[1] <= required[0]


@pytest.mark.parametrize("command", surface.CALLS)
def test_every_keyword_is_still_taken_and_every_result_still_there(command, released):
    function, arguments = surface.CALLS[command]
    keywords = RELEASE["keywords"][command]
    keywords = keywords | ({"workers": 1} if "workers" in keywords else {})
    result = getattr(bpe_scale, function)(**keywords | arguments)
    if command == "train":
        assert result.merges == bpe_scale.Tokenizer.load("cut").merges
    else:
        assert {*RELEASE["results"][command]} <= result.keys()
