"""Commands that make every kind of output, and a way to run them that is the same on any machine.

The fingerprints in an output hold each shard's absolute path and times. So shards are named through
/proc/self/cwd, and `fixed_times` hides their real times.
"""

import contextlib
import io
import os
import shlex
from unittest import mock

from bpe_scale.__main__ import main

HERE = "/proc/self/cwd"
TIME_NS = 1_700_000_000 * 10**9
TEXT = "The café's 1234 cats, cafe\u0301 日本語 🙂\r\n\n  end<|endoftext|> <mask> next"
TOKENIZERS = (
    "tokenizer",
    "mixed",
    "cut",
    "with-steps.json",
    "extended",
    "gpt2",
    "ranks.tiktoken",
    "model.zbpe",
)
STACKS = "megatron", "datatrove", "llmc", "nanogpt"

# By output, in an order in which they can run. {corpus} stands for --shards and its folder.
COMMANDS = {
    "tokenizer": ["train {corpus} --vocab-size 400"],
    "counts": ["count {corpus} --pattern cl100k --special <s> </s>"],
    "ranked-counts": [
        f"count {{corpus}} --pattern cl100k --special <s> </s> --rank {rank} --world-size 2"
        for rank in (0, 1)
    ],
    "regex-counts": ["count {corpus} --regex [a-z]+"],
    "mixed": ["train --counts counts:2 ranked-counts --vocab-size 350 --byte-order gpt2 --eos </s>"],
    "tokens": ["encode {corpus}"],
    "ranked-tokens": [
        f"encode {{corpus}} --tokenizer mixed --dtype uint16 --bos <s> --rank {rank} --world-size 2"
        for rank in (0, 1)
    ],
    "shards": ["shard {corpus} --shard-size 2K"],
    "extended": ["extend {corpus} --tokenizer tokenizer --interval 50 --threshold 0.1"],
    "wordpiece": ["extend {corpus} --tokenizer vocab.txt --add 30"],
    **{stack: [f"export --to {stack} --val-fraction 0.2 --shuffle 7"] for stack in STACKS},
    "cut": ["convert tokenizer --to hf --vocab-size 300"],
    "gpt2": ["convert mixed --to gpt2"],
    "ranks.tiktoken": ["convert mixed --to tiktoken"],
    "unsplit": ["train {corpus} --vocab-size 300 --pattern none --special <pad> <bos> <eos> <unk>"],
    "model.zbpe": ["convert unsplit --to zbpe"],
    "report.html": ["evaluate {corpus} --tokenizer tokenizer extended"],
}


def command_lines(output, corpus=f"{HERE}/corpus", out=None):
    """The arguments of each command that makes `output`, or that makes the same in `out`."""
    for line in COMMANDS[output]:
        words = shlex.split(line.format(corpus=f"--shards {shlex.quote(corpus)}"))
        yield [*words, "--html" if words[0] == "evaluate" else "--out", out or output]


@contextlib.contextmanager
def fixed_times():
    real = os.stat

    def stat(path, **options):
        status = real(path, **options)
        if not str(path).startswith(f"{HERE}/corpus/"):
            return status
        fields, named = status.__reduce__()[1]
        return os.stat_result(fields, named | {"st_mtime_ns": TIME_NS, "st_ctime_ns": TIME_NS})

    with mock.patch("os.stat", stat):
        yield


def run(*words):
    """What the command prints. It runs in this process, where `fixed_times` holds, and must succeed."""
    alone = ["--workers", "1"] if {"--shards", "--counts"} & {*words} else []
    printed = io.TextIOWrapper(io.BytesIO(), "utf-8", newline="")
    with contextlib.redirect_stdout(printed):
        status = main([*words, *alone])
    assert status == 0, f"bpe-scale {shlex.join(words)} failed with status {status}"
    return printed.detach().getvalue().decode()


def make(output, out=None):
    for words in command_lines(output, out=out):
        run(*words)
