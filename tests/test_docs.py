"""The examples of the manual and of --help run, links lead somewhere, and CI runs the README's tests."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from bpe_scale import encode_shards, train_tokenizer
from bpe_scale.__main__ import COMMANDS, main
from tests.conftest import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = r"```{}\n((?:(?!```).*\n)*)```\n"
# A text block right after an example holds lines that the example prints.
EXAMPLE = re.compile(BLOCK.format("(python|sh)") + rf"(?:\n{BLOCK.format('text')})?")
VARYING = ("seconds",)


@pytest.fixture
def examples_folder(tmp_path, monkeypatch):
    """Every example may assume data/, and the default outputs of `train` and `encode`."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "data", "data")
    encode_shards("data", train_tokenizer("data", out="tokenizer", vocab_size=2000))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")


def steady_lines(output):
    return [line.split() for line in output.splitlines() if line and not line.startswith(VARYING)]


@pytest.mark.parametrize("page", [p for p in PAGES if EXAMPLE.search(p.read_text())], ids=lambda p: p.name)
def test_the_examples_run_in_order_and_print_what_is_shown(page, examples_folder, hub_file, capfd):
    names = {}
    for language, code, shown in EXAMPLE.findall(page.read_text()):
        for repository in re.findall(r"hf://([\w./-]+)", code):
            hub_file(repository, "tokenizer.json")  # skips without the hub
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
        else:
            subprocess.run(["bash", "-euo", "pipefail", "-c", code], check=True)
        printed = steady_lines(capfd.readouterr().out)
        assert [line for line in steady_lines(shown) if line not in printed] == []


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_ends_with_an_example_that_runs(command, examples_folder, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([*command.split(), "--help"])
    _, example = capsys.readouterr().out.split("\nexample:\n")
    assert example.startswith(f"  bpe-scale {command}")
    for line in example.replace("\\\n", "").splitlines():
        assert main(shlex.split(line)[1:]) == 0


def prose(page):
    return re.sub(BLOCK.format(r"\w*"), "", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for name, anchor in re.findall(r"\]\((?!https:)([\w./-]*)#?([\w-]*)\)", prose(page)):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), anchor


def test_the_readme_lists_every_page():
    assert {*re.findall(r"\(docs/([\w-]+\.md)\)", PAGES[0].read_text())} == {page.name for page in PAGES[1:]}


def test_ci_runs_the_readmes_test_command():
    (command,) = re.findall(r"^python3 .*pytest.*", PAGES[0].read_text(), re.MULTILINE)
    assert command in (ROOT / ".ci" / "run").read_text()
