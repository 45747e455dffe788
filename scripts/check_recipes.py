"""Run the manual's recipes for resizing embeddings on SmolLM2-135M, and compare logits. It needs PyTorch.

python scripts/check_recipes.py
"""

import contextlib
import json
import re
import tempfile
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from bpe_scale import extend_tokenizer, prune_tokenizer

ROOT = Path(__file__).resolve().parent.parent
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT = "It was the end of the day, and we had to go."


def run_recipe(page: str) -> dict[str, Any]:
    (code,) = re.findall(r"^```py\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.MULTILINE | re.DOTALL)
    names: dict[str, Any] = {}
    exec(code.replace("base-model", MODEL), names)
    return names


def logits(model: Any, tokenizer: Any) -> torch.Tensor:
    with torch.no_grad():
        return model.float()(**tokenizer(TEXT, return_tensors="pt")).logits[0]


def main() -> None:
    base = AutoTokenizer.from_pretrained(MODEL)
    expected = logits(AutoModelForCausalLM.from_pretrained(MODEL), base)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        extend_tokenizer(ROOT / "data", f"hf://{MODEL}", "extended", add=500, drop_missing_bytes=True)
        prune_tokenizer(ROOT / "data", f"hf://{MODEL}", "pruned", 16000, drop_missing_bytes=True)
        old_ids = json.loads(Path("pruned/id_map.json").read_text())
        for page, old in (("extend.md", [*range(len(base))]), ("prune.md", old_ids)):
            names = run_recipe(page)
            assert names["tokenizer"].tokenize(TEXT) == base.tokenize(TEXT)
            found = logits(names["model"], names["tokenizer"])
            assert found.shape[1] == len(names["tokenizer"])
            difference = (found[:, : len(old)] - expected[:, old]).abs().max().item()
            print(f"{page}: {found.shape[1]:,} ids; the kept ones' logits differ by at most {difference:.1e}")
            assert difference < 1e-3


if __name__ == "__main__":
    main()
