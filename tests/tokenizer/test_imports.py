"""Using a tokenizer loads nothing of the trainer."""

import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

from bpe_scale import Tokenizer
from bpe_scale.encoding.families.byte_bpe import model_from_pairs
from bpe_scale.formats.hf import tokenizer_json
from bpe_scale.pickles import FAMILIES, FamilyCode

PROGRAM = """
import sys
from bpe_scale import Tokenizer
def show():
    print(*(name.removeprefix("bpe_scale.") for name in sys.modules if name.startswith("bpe_scale")))
show()
tokenizer = Tokenizer.load(sys.argv[1])
tokenizer.decode_batch(tokenizer.encode_batch(["some text"]))
show()
"""


def test_a_tokenizer_loads_only_what_it_needs():
    folder = Path(__file__).parents[1] / "fixtures" / "tokenizer-v1"
    printed = subprocess.check_output([sys.executable, "-c", PROGRAM, folder], text=True)
    imported, used = map(str.split, printed.splitlines())
    assert len(imported) <= 65
    assert {name.partition(".")[0] for name in used}.isdisjoint({"training", "runner", "corpus", "jobs"})
    others = {"formats.bert", "formats.gpt2", "formats.sentencepiece", "formats.tiktoken", "formats.zbpe"}
    assert others.union(["formats.hf.backend", "formats.hf.characters"]).isdisjoint(used)


def test_one_row_and_its_own_code_add_a_family(tmp_path, monkeypatch):
    files = SimpleNamespace(
        recognizes=lambda document: document["model"]["type"] == "Other",
        read_model=lambda document, added, config: model_from_pairs([(97, 98)], ()),
    )
    monkeypatch.setitem(sys.modules, "bpe_scale.other", files)
    monkeypatch.setattr(tokenizer_json, "FAMILIES", {"other": FamilyCode("", "other"), **FAMILIES})
    (path := tmp_path / "a.json").write_text('{"model": {"type": "Other", "vocab": {}}}')
    assert Tokenizer.load(path).encode("abc") == [256, 99]


def test_the_encode_job_does_not_load_the_class():
    program = "import sys, bpe_scale.jobs.encode; assert 'bpe_scale.tokenizer.tokenizer' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)
