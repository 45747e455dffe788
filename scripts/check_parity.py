"""Compare the ids that `encode` writes with those of another library, document by document.

    python scripts/check_parity.py corpus/cjk --cache parity --tokenizers EleutherAI/pythia-70m \\
        --tiktoken gpt2 o200k_base.tiktoken --sentencepiece tokenizer.model

The peers are slow, so a digest of their ids for each document is kept in --cache, and a second run takes
seconds. Documents with a byte that the model lacks are left out: tokenizers drops it, and we refuse it.
The exit status is 1 if any document differs.
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash
from huggingface_hub import hf_hub_download

from bpe_scale import TokenDataset

LEFT_OUT = 0  # in place of a digest


class Peer(NamedTuple):
    source: str  # the file that both sides load
    encode: Callable[[str], object]  # gives ids, or None for a text with a byte that the model lacks
    parses_special: bool = True


def tokenizers_peer(model: str) -> Peer:
    from tokenizers import Tokenizer, pre_tokenizers

    source = model if Path(model).is_file() else hf_hub_download(model, "tokenizer.json")
    tokenizer = Tokenizer.from_file(source)
    alphabet = pre_tokenizers.ByteLevel.alphabet() if "ByteLevel" in repr(tokenizer.pre_tokenizer) else []
    missing = {*alphabet} - {*tokenizer.get_vocab()}
    speller = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)

    def encode(text: str) -> object:
        spelled = speller.pre_tokenize_str("".join({*text})) if missing else []
        if any(missing.intersection(spelling) for spelling, _ in spelled):
            return None
        return tokenizer.encode_batch_fast([text], add_special_tokens=False)[0].ids

    return Peer(source, encode)


def tiktoken_peer(model: str) -> Peer:
    """The pattern and the special tokens are tiktoken's own, and only the ranks come from a local file."""
    from tiktoken import Encoding, load
    from tiktoken_ext import openai_public

    if model == "gpt2":
        files = "tokenizer.json", "merges.txt", "vocab.json"
        source, *pair = (hf_hub_download("openai-community/gpt2", name) for name in files)
        name, ranks = "r50k_base", load.data_gym_to_mergeable_bpe_ranks(*pair)
    else:
        source, name, ranks = model, Path(model).stem, load.load_tiktoken_bpe(model)
    with patch.object(openai_public, "load_tiktoken_bpe", return_value=ranks):
        encoding = Encoding(**openai_public.ENCODING_CONSTRUCTORS[name]())
    return Peer(source, lambda text: encoding.encode_to_numpy(text, allowed_special="all"))


def sentencepiece_peer(model: str) -> Peer:
    from sentencepiece import SentencePieceProcessor

    return Peer(model, SentencePieceProcessor(model_file=model).encode, parses_special=False)


PEERS = {"tokenizers": tokenizers_peer, "tiktoken": tiktoken_peer, "sentencepiece": sentencepiece_peer}


def digest(ids: object) -> int:
    return LEFT_OUT if ids is None else xxhash.xxh3_64_intdigest(np.asarray(ids, "<u4").tobytes()) | 1


def documents(shard: Path) -> Iterator[str]:
    for batch in pq.ParquetFile(shard).iter_batches(256, columns=["text"], use_threads=False):
        yield from (text or "" for text in batch["text"].to_pylist())


def their_digests(library: str, peer: Peer, shard: Path, cache: Path) -> np.ndarray:
    key = "-".join(xxhash.xxh3_64_hexdigest(path.read_bytes()) for path in (Path(peer.source), shard))
    path = cache / f"{library}-{version(library)}-{key}.npy"
    if not path.exists():
        digests = np.fromiter(map(digest, map(peer.encode, documents(shard))), np.uint64)
        np.save(partial := path.with_suffix(".partial.npy"), digests)
        partial.replace(path)
    return np.load(path)


def our_digests(peer: Peer, shards: list[Path], kept: list[np.ndarray], workers: int) -> np.ndarray:
    """Of the kept documents of all shards, from one run of the command."""
    with tempfile.TemporaryDirectory() as scratch:
        corpus, out = Path(scratch, "corpus"), Path(scratch, "tokens")
        corpus.mkdir()
        for number, (shard, mask) in enumerate(zip(shards, kept, strict=True)):
            if mask.all():
                (corpus / f"{number:05}.parquet").symlink_to(shard.resolve())
            else:
                table = pq.read_table(shard, columns=["text"]).filter(pa.array(mask))
                pq.write_table(table, corpus / f"{number:05}.parquet", row_group_size=1024)
        flags = (
            f"--eos none --bos none --quiet --workers {workers}".split()
            + ["--parse-special"] * peer.parses_special
        )
        paths = "--shards", corpus, "--tokenizer", peer.source, "--out", out
        command = [sys.executable, "-m", "bpe_scale.encode", *flags, *paths]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return np.fromiter(map(digest, TokenDataset(out)), np.uint64)


def compare(library: str, model: str, shards: list[Path], cache: Path, workers: int) -> bool:
    peer = PEERS[library](model)
    by_shard = [their_digests(library, peer, shard, cache) for shard in shards]
    theirs = np.concatenate(by_shard)
    rows = np.flatnonzero(theirs != LEFT_OUT)
    ours = our_digests(peer, shards, [digests != LEFT_OUT for digests in by_shard], workers)
    if len(ours) != len(rows) or not len(rows):
        sys.exit(f"{model}: we wrote {len(ours):,} documents, and {library} encoded {len(rows):,}")
    differing = rows[ours != theirs[rows]]
    print(
        f"{model} against {library} {version(library)}: {len(rows):,} compared, {len(differing):,} differ, "
        f"{len(theirs) - len(rows):,} left out for missing bytes"
        + (f"; the first rows that differ: {differing[:10].tolist()}" if len(differing) else ""),
        flush=True,
    )
    return not len(differing)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("shards", nargs="+", type=Path, help="Parquet files, or folders of them")
    parser.add_argument("--cache", required=True, type=Path, help="a folder for the peers' digests")
    parser.add_argument("--tokenizers", nargs="+", default=[], help="hub names or tokenizer.json files")
    parser.add_argument(
        "--tiktoken", nargs="+", default=[], help="gpt2, or OpenAI's rank files by their names"
    )
    parser.add_argument("--sentencepiece", nargs="+", default=[], help=".model files")
    parser.add_argument("--workers", type=int, default=2, help="for our side")
    flags = parser.parse_args()
    models = [(library, model) for library in PEERS for model in getattr(flags, library)]
    if not models:
        parser.error("name a model with --tokenizers, --tiktoken or --sentencepiece")
    shards = [file for path in flags.shards for file in sorted(path.glob("*.parquet")) or [path]]
    flags.cache.mkdir(parents=True, exist_ok=True)
    agreed = [compare(library, model, shards, flags.cache, flags.workers) for library, model in models]
    return int(not all(agreed))


if __name__ == "__main__":
    sys.exit(main())
