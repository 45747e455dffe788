"""What a program can use of the bpe_scale that is imported, as plain data."""

import argparse
import inspect
from unittest import mock

import bpe_scale
from bpe_scale.__main__ import main

# The arguments with which each function is called, beside its other keywords.
CALLS = {
    "train": ("train_tokenizer", {"shards": "corpus", "vocab_size": 300}),
    "count": ("count_shards", {"shards": "corpus", "out": "new"}),
    "encode": ("encode_shards", {"shards": "corpus", "tokenizer": "tokenizer", "out": "new"}),
    "verify": ("verify_tokens", {"tokens": "tokens"}),
    "export": ("export_tokens", {"tokens": "tokens", "to": "megatron", "out": "new"}),
    "convert": ("convert_tokenizer", {"source": "tokenizer", "to": "hf", "out": "new"}),
    "extend": ("extend_tokenizer", {"shards": "corpus", "tokenizer": "tokenizer", "out": "new"}),
    "evaluate": ("evaluate_tokenizers", {"shards": "corpus", "tokenizer": "tokenizer"}),
    "shard": ("shard_corpus", {"shards": "corpus", "out": "new"}),
}


class _Parser(BaseException):
    """Carries a command's parser out of the command."""


def flags(command):
    """For each flag, and each positional argument by its place: what it takes."""
    real = argparse.ArgumentParser.parse_known_args

    def intercept(parser, *arguments, **options):
        if "--verbose" in parser._option_string_actions:
            raise _Parser(parser)
        return real(parser, *arguments, **options)

    try:
        with mock.patch.object(argparse.ArgumentParser, "parse_known_args", intercept):
            main([command])
    except _Parser as found:
        actions = found.args[0]._actions
    positional = [action for action in actions if not action.option_strings]
    return {
        name: {
            "values": 1 if action.nargs is None else action.nargs,
            "choices": action.choices and [*action.choices],
            "required": action.required and action.nargs != "*",
        }
        for action in actions
        for name in action.option_strings or [f"argument {positional.index(action)}"]
    }


def parameters(function):
    """[name, kind, default] for each; None for no default."""
    return [
        [each.name, each.kind.name, None if each.default is each.empty else repr(each.default)]
        for each in inspect.signature(function).parameters.values()
    ]


def members():
    """The parameters of each public function and method, and None for each other public attribute."""
    found = {}
    for name in bpe_scale.__all__:
        value = getattr(bpe_scale, name)
        if not inspect.isclass(value):
            found[name] = parameters(value)
        elif not issubclass(value, Exception):
            for part in dir(value):
                if not part.startswith("_") or part in ("__init__", "__len__", "__getitem__", "__iter__"):
                    member = getattr(value, part)
                    is_method = inspect.isfunction(member) or inspect.ismethod(member)
                    found[f"{name}.{part}"] = parameters(member) if is_method else None
    return found


def answers(tokenizer, text):
    """What the methods of a Tokenizer give, in JSON's types."""
    ids, offsets = tokenizer.encode_with_offsets(text)
    parsed = tokenizer.encode(text, parse_special=True)
    return {
        "ids": ids,
        "offsets": [[*span] for span in offsets],
        "parsed": parsed,
        "tokens": tokenizer.tokenize(text),
        "decoded": tokenizer.decode(parsed, skip_special=True),
        "vocab_size": tokenizer.vocab_size,
        "special_tokens": tokenizer.special_tokens,
        "merges": " ".join(f"{left.hex()}+{right.hex()}" for left, right in tokenizer.merges),
    }
