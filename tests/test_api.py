"""The written-out signatures agree with the flags, and editors and type checkers can read them."""

import doctest
import inspect
import json
import re
import shutil
import subprocess
import sys
from dataclasses import MISSING, fields
from typing import Literal, get_args, get_origin, get_type_hints, is_typeddict

import pytest

import bpe_scale
from bpe_scale import BpeError, Tokenizer, api
from bpe_scale.__main__ import main
from bpe_scale.jobs import options
from tests.conftest import ROOT

FUNCTIONS = {
    name: function for name, function in vars(api).items() if name in bpe_scale.__all__ and name.islower()
}
FLAGS_ALONE = {"help", "verbose", "json", "version"}


def hints(function):
    return get_type_hints(function, localns={"Tokenizer": Tokenizer})


def choices(hint):
    return {
        value for each in (hint, *get_args(hint)) if get_origin(each) is Literal for value in get_args(each)
    }


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_flag_and_its_keyword_share_a_name_a_default_and_a_help_text(name, capsys):
    function, command = FUNCTIONS[name], name.partition("_")[0]
    parameters = inspect.signature(function).parameters
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    flags = {*re.findall(r"^  --([a-z-]+)", capsys.readouterr().out, re.MULTILINE)} - FLAGS_ALONE
    assert {flag.replace("-", "_") for flag in flags} == parameters.keys() - {"texts", "source"}
    declared = fields(getattr(options, f"{command.title()}Options"))
    assert {field.name for field in declared} == parameters.keys()
    for field in declared:
        parameter = parameters[field.name]
        assert parameter.default == (parameter.empty if field.default is MISSING else field.default), (
            field.name
        )
        if flag := field.metadata:
            assert f" {field.name}: {flag['help']}" in function.__doc__
            if "choices" in flag:
                assert choices(hints(function)[field.name]) == {*flag["choices"]}, field.name


@pytest.mark.parametrize(
    ("name", "arguments", "keyword"),
    [
        ("convert_tokenizer", {"source": "a", "out": "b"}, "to"),
        ("export_tokens", {"tokens": "a", "out": "b"}, "to"),
        ("count_shards", {"shards": "a"}, "pattern"),
    ],
)
def test_the_choices_that_a_job_checks_itself_are_the_typed_ones(name, arguments, keyword):
    with pytest.raises(BpeError) as caught:
        FUNCTIONS[name](**arguments, **{keyword: "other"})
    offered = re.search(r"Pick one of (.*?)(\.|, or )", str(caught.value))[1]
    assert choices(hints(FUNCTIONS[name])[keyword]) == {*offered.split(", ")}


def assert_has_type(value, hint):
    if is_typeddict(hint):
        keys = get_type_hints(hint)
        assert hint.__required_keys__ <= value.keys() <= keys.keys()
        for key in value:
            assert_has_type(value[key], keys[key])
    elif get_origin(hint) is list:
        for item in value:
            assert_has_type(item, *get_args(hint))
    else:
        assert isinstance(value, dict if get_origin(hint) is dict else hint), hint


def test_the_examples_run_in_order_and_their_results_have_the_declared_types(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "data", "data")
    for name, function in FUNCTIONS.items():
        results = []

        def recorded(*arguments, function=function, results=results, **keywords):
            results.append(function(*arguments, **keywords))
            return results[-1]

        example = doctest.DocTestParser().get_doctest(function.__doc__, {name: recorded}, name, None, 0)
        assert doctest.DocTestRunner().run(example).failed == 0
        (result,) = results
        assert_has_type(result, hints(function)["return"])
        assert isinstance(result, Tokenizer) or json.loads(json.dumps(result)) == result


def test_an_editor_shows_the_keywords_with_the_commonest_first():
    jedi = pytest.importorskip("jedi")
    code = "from bpe_scale import train_tokenizer\ntrain_tokenizer("
    script = jedi.Script(code, project=jedi.Project(ROOT), environment=jedi.InterpreterEnvironment())
    (signature,) = script.get_signatures()
    names = [parameter.name for parameter in signature.params]
    assert "vocab_size" in names[:6] and "Learn a BPE tokenizer" in signature.docstring()
    assert {each.name for each in script.complete()} >= {f"{name}=" for name in names}


def test_the_functions_import_nothing_heavy():
    program = "import sys, bpe_scale.api; assert not {'numpy', 'pyarrow', 'regex', 'tqdm'} & {*sys.modules}"
    subprocess.run([sys.executable, "-c", program], check=True)
