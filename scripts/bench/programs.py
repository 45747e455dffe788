"""The programs that the benchmark times beside our commands, one for each library and job.

    python programs.py NAME ARGUMENT...

Each runs in a process of its own, in an empty folder where it leaves its output, and imports only what it
needs. RAYON_NUM_THREADS holds the number of cores.
"""

import json
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

SPECIAL = "<|endoftext|>"
SENTENCE = "The quick brown fox didn't jump over 13 lazy dogs, but it thought about tokenizing them."
SENTENCE_CALLS = 200_000

Call = Callable[[Any], Any]


def _threads() -> int:
    return int(os.environ["RAYON_NUM_THREADS"])


def _files(folder: str) -> list[str]:
    return sorted(map(str, Path(folder).iterdir()))


def _batches(shard: str, column: str = "text") -> Iterator[Any]:
    import pyarrow.parquet as pq

    file = pq.ParquetFile(shard, pre_buffer=False, buffer_size=1 << 20)
    return (batch[column] for batch in file.iter_batches(1024, columns=[column], use_threads=False))


def _documents(shards: str) -> Iterator[str]:
    return (text for shard in _files(shards) for batch in _batches(shard) for text in batch.to_pylist())


def _tiktoken(ranks: str) -> Any:
    import tiktoken.load
    from tiktoken_ext.openai_public import r50k_pat_str

    ranks = tiktoken.load.load_tiktoken_bpe(ranks)
    return tiktoken.Encoding("gpt2", pat_str=r50k_pat_str, mergeable_ranks=ranks, special_tokens={})


def verbosely(module: str, *flags: str) -> None:
    """One of our commands with --verbose, less the log relay, whose closing would count as serial time."""
    import runpy

    import multiprocessing_logging

    multiprocessing_logging.install_mp_handler = lambda logger: None
    sys.argv[1:] = [*flags, "--verbose"]
    runpy.run_module(module, run_name="__main__")


def read_parquet(shards: str) -> None:
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(_threads()) as pool:
        list(pool.map(lambda shard: sum(map(len, _batches(shard))), _files(shards)))


# Training leaves tokenizer.json or, where a library cannot write one, the learned tokens in hexadecimal.


def _save_learned(tokens: Iterable[bytes]) -> None:
    Path("learned.txt").write_text("\n".join(token.hex() for token in tokens))


def train_gigabpe(texts: str, size: str) -> None:
    import gigabpe

    settings = {"special_tokens": [SPECIAL], "min_frequency": 2, "pretokenizer": "bytelevel"}
    gigabpe.train_tokenizer(_files(texts), int(size), "tokenizer.json", threads=_threads(), **settings)


def train_gigatoken(shards: str, size: str) -> None:
    import gigatoken

    _, merges = gigatoken.train_bpe(gigatoken.ParquetFileSource(_files(shards)), int(size), [SPECIAL])
    _save_learned(left + right for left, right in merges)


def train_rustbpe(shards: str, size: str) -> None:
    import rustbpe
    from tiktoken_ext.openai_public import r50k_pat_str

    tokenizer = rustbpe.Tokenizer()
    tokenizer.train_from_iterator(_documents(shards), int(size) - 1, pattern=r50k_pat_str)  # no special token
    _save_learned(bytes(token) for token, _ in tokenizer.get_mergeable_ranks()[256:])


def train_tokenizers(shards: str, size: str) -> None:
    from tokenizers import Tokenizer, models, pre_tokenizers, trainers

    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    settings = {"special_tokens": [SPECIAL], "min_frequency": 2, "show_progress": False}
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=int(size), initial_alphabet=alphabet, **settings)
    tokenizer.train_from_iterator(_documents(shards), trainer)
    tokenizer.save("tokenizer.json")


def train_sentencepiece(texts: str, size: str) -> None:
    """As Llama 2 and Mistral were trained, with no normalization and no sampling."""
    import sentencepiece

    sentencepiece.SentencePieceTrainer.train(
        input=_files(texts),
        model_prefix="trained",
        model_type="bpe",
        vocab_size=int(size),
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
        num_threads=_threads(),
        minloglevel=2,
    )


# Encoding leaves what we leave: uint32 ids, and 64-bit offsets from 0.


def _save_tokens(number: int, ids: Any, lengths: Any) -> None:
    import numpy as np

    np.asarray(ids, np.uint32).tofile(f"{number:05}.bin")
    np.concatenate(([0], np.cumsum(lengths))).astype(np.int64).tofile(f"{number:05}.offsets")


def _encode_batches(shards: str, encode: Callable[[list[str]], Iterable[Any]], column: str = "text") -> None:
    """`encode` turns a list of texts into a sequence of ids for each."""
    import numpy as np

    for number, batch in enumerate(batch for shard in _files(shards) for batch in _batches(shard, column)):
        rows = [np.asarray(row, np.uint32) for row in encode(batch.to_pylist())]
        _save_tokens(number, np.concatenate(rows), [len(row) for row in rows])


def encode_gigatoken(folder: str, model: str, calls: str) -> None:
    """`calls` is "one" for all files at once, or "many" for a call a file, which holds less."""
    import awkward
    import gigatoken

    loaders = {".tiktoken": gigatoken.Tokenizer.from_tiktoken, ".v1": gigatoken.Tokenizer.from_sentencepiece}
    tokenizer = loaders.get(Path(model).suffix, gigatoken.Tokenizer)(model)
    files = _files(folder)
    for number, group in enumerate([files] if calls == "one" else [[file] for file in files]):
        if group[0].endswith(".parquet"):
            rows = tokenizer.encode_files(gigatoken.ParquetFileSource(group))
        else:
            rows = tokenizer.encode_files(gigatoken.TextFileSource(group, separator=SPECIAL.encode()))
        _save_tokens(number, awkward.flatten(rows).to_numpy(), awkward.num(rows).to_numpy())
        del rows


def encode_tokenizers(shards: str, model: str) -> None:
    from tokenizers import Tokenizer

    encode = Tokenizer.from_file(model).encode_batch_fast
    _encode_batches(shards, lambda texts: [row.ids for row in encode(texts, add_special_tokens=False)])


def encode_tokenizers_1(shards: str, model: str) -> None:
    from tokenizers import Tokenizer

    encode = Tokenizer.from_file(model).compile().encode_batch
    options = {"add_special_tokens": False, "encode_special_tokens": True}
    _encode_batches(shards, lambda texts: [row.ids for row in encode(texts, **options)])


def encode_chats(shards: str, model: str) -> None:
    """It makes no mask, which transformers cannot do for this template."""
    from transformers import PreTrainedTokenizerFast

    encode = PreTrainedTokenizerFast.from_pretrained(model).apply_chat_template
    options = {"return_dict": False, "tokenizer_kwargs": {"return_attention_mask": False}}
    _encode_batches(shards, lambda chats: encode(chats, **options), "messages")


def encode_tokie(shards: str, model: str) -> None:
    import tokie

    encode = tokie.Tokenizer.from_json(model).encode_batch_flat
    for number, batch in enumerate(batch for shard in _files(shards) for batch in _batches(shard)):
        _save_tokens(number, *encode(batch.to_pylist(), add_special_tokens=False))


def encode_tiktoken(shards: str, ranks: str) -> None:
    from concurrent.futures import ThreadPoolExecutor
    from functools import partial

    encode = partial(_tiktoken(ranks).encode_to_numpy, disallowed_special=())
    with ThreadPoolExecutor(_threads()) as pool:
        _encode_batches(shards, lambda texts: pool.map(encode, texts))


# Calls in a warm process time themselves, and leave their seconds and their result.


def _each(function: Call) -> Call:
    return lambda items: [function(item) for item in items]


def _calls(library: str, model: str) -> dict[str, Sequence[Call]]:
    """A library's ways to encode and decode a list of texts, by one call ("batch") or a call each."""
    if library == "bpe_scale":
        from bpe_scale import Tokenizer

        ours = Tokenizer.load(model)
        return {
            "batch": (ours.encode_batch, ours.decode_batch),
            "each": (_each(ours.encode), _each(ours.decode)),
        }
    if library == "tiktoken":
        from functools import partial

        peer = _tiktoken(model)
        batch = [
            partial(call, num_threads=_threads()) for call in (peer.encode_ordinary_batch, peer.decode_batch)
        ]
        return {"batch": batch, "each": (_each(peer.encode_ordinary), _each(peer.decode))}
    from transformers import GPT2Tokenizer

    peer = GPT2Tokenizer.from_pretrained(model)
    return {
        "batch": (
            lambda texts: peer(texts, add_special_tokens=False, return_attention_mask=False)["input_ids"],
            lambda rows: peer.batch_decode(rows, clean_up_tokenization_spaces=False),
        )
    }


def warm_calls(library: str, model: str, way: str, work: str, lines: str) -> None:
    """The warm-up takes other lines than the timed call, so that no cache has seen those."""
    encode, decode = _calls(library, model)[way]
    texts = Path(lines).read_bytes().decode().split("\n")
    warm_up, texts = texts[: len(texts) // 10], texts[len(texts) // 10 :]
    decode(encode(warm_up))
    if work == "sentence":
        texts = [SENTENCE] * SENTENCE_CALLS
    call, argument = (decode, encode(texts)) if work == "decode" else (encode, texts)
    start = time.perf_counter()
    result = call(argument)
    Path("seconds").write_text(str(time.perf_counter() - start))
    Path("result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
