"""Run the manual's recipes that need PyTorch on SmolLM2-135M, and check their results.

python scripts/check_recipes.py
"""

import contextlib
import json
import re
import shutil
import subprocess
import tempfile
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from torch.nn.functional import cross_entropy
from transformers import AutoModelForCausalLM, AutoTokenizer

from bpe_scale import Samples, TokenDataset, extend_tokenizer, prune_tokenizer

ROOT = Path(__file__).resolve().parent.parent
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT = "It was the end of the day, and we had to go."


def run_recipe(page: str, languages: str = "py") -> dict[str, Any]:
    text = (ROOT / "docs" / page).read_text()
    names: dict[str, Any] = {}
    for language, code in re.findall(rf"^```({languages})\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        if language in ("py", "python"):
            exec(code.replace("base-model", MODEL), names)
        else:
            subprocess.run(["bash", "-euc", code], check=True)
    return names


def logits(model: Any, tokenizer: Any) -> torch.Tensor:
    with torch.no_grad():
        return model.float()(**tokenizer(TEXT, return_tensors="pt")).logits[0]


def check_resizing() -> None:
    base = AutoTokenizer.from_pretrained(MODEL)
    expected = logits(AutoModelForCausalLM.from_pretrained(MODEL), base)
    extend_tokenizer("data", f"hf://{MODEL}", "extended", add=500, drop_missing_bytes=True)
    prune_tokenizer("data", f"hf://{MODEL}", "pruned", 16000, drop_missing_bytes=True)
    old_ids = json.loads(Path("pruned/id_map.json").read_text())
    for page, old in (("new-language.md", [*range(len(base))]), ("prune.md", old_ids)):
        names = run_recipe(page)
        assert names["tokenizer"].tokenize(TEXT) == base.tokenize(TEXT)
        found = logits(names["model"], names["tokenizer"])
        assert found.shape[1] == len(names["tokenizer"])
        difference = (found[:, : len(old)] - expected[:, old]).abs().max().item()
        print(f"{page}: {found.shape[1]:,} ids; the kept ones' logits differ by at most {difference:.1e}")
        assert difference < 1e-3


def check_training_loop() -> None:
    names = run_recipe("training-loop.md", "py|python|sh")
    unbroken = names["train"](names["pretraining"], "unbroken.pt", 4)
    print(f"losses: {unbroken} unbroken, and {names['first'] + names['second']} resumed")
    assert unbroken == names["first"] + names["second"]
    for samples in names["pretraining"], names["chats"]:
        whole, resumed = (
            [*islice(names["batches"](samples, done), steps)] for done, steps in ((0, 9), (6, 6))
        )
        assert all(torch.equal(a[key], b[key]) for a, b in zip(whole[3:], resumed, strict=True) for key in a)
        check_packed_loss(samples, max(range(20), key=lambda index: len(samples.origin(index))))


@torch.no_grad()
def check_packed_loss(samples: Samples, index: int) -> None:
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    packed = model(**{key: torch.tensor(row)[None] for key, row in samples[index].items()}, use_cache=False)
    losses = []
    for folder, document, start, stop in samples.origin(index):
        data = TokenDataset(folder)
        ids, mask = torch.tensor(data[document][start:stop].tolist()), torch.tensor(data.mask(document))
        each = cross_entropy(model(ids[None]).logits[0, :-1], ids[1:], reduction="none")
        losses.append(each[mask[start + 1 : stop]])
    alone = torch.cat(losses).mean().item()
    print(f"{len(losses)} pieces: loss {packed.loss.item():.6f} packed, and {alone:.6f} one at a time")
    assert len(losses) > 1 and abs(packed.loss.item() - alone) < 1e-4


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        shutil.copytree(ROOT / "data", "data")
        check_training_loop()
        check_resizing()


if __name__ == "__main__":
    main()
