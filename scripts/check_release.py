"""Make every kind of output with a release, and use it with this checkout.

    python scripts/check_release.py [REF] [--corpus corpus/mix]

Unlike tests/release, this runs the release itself, on files with their real paths and times. The exit
status is 1 if a check fails.
"""

import argparse
import contextlib
import io
import logging
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

SCRIPTS = Path(__file__).resolve().parent
ROOT = SCRIPTS.parent
sys.path.append(str(SCRIPTS))
# The release's Python is isolated, and must find its own bpe_scale before this checkout's.
sys.path.insert(len(sys.path) if sys.flags.isolated else 0, str(ROOT))

from bench import digests  # noqa: E402
from make_release_fixtures import write_inputs  # noqa: E402
from releases import LATEST, release_python  # noqa: E402

import bpe_scale  # noqa: E402
from tests.release.meaning import meaning  # noqa: E402
from tests.release.scenario import COMMANDS, TEXT, command_lines, run  # noqa: E402
from tests.release.surface import answers  # noqa: E402

# Outputs whose jobs the release leaves unfinished, and the phase after which each is interrupted.
STOPS = [
    ("tokenizer", "counting"),
    ("tokenizer", "merging"),
    ("counts", "counting"),
    ("tokens", "encoding"),
    ("shards", "Reading"),
    ("extended", "merging"),
    ("wordpiece", "joining"),
]

Check = tuple[str, Callable[[], Any], Any]  # a name, what the new code does, and what that must give


def make(output: str, out: str | None = None, *flags: str) -> Any:
    """Run the commands for an output, and return its meaning."""
    for words in command_lines(output, "corpus", out):
        run(*words, *flags)
    return meaning(output, out or output)


def make_unfinished(output: str, phase: str) -> None:
    def interrupt(record: logging.LogRecord) -> bool:
        if record.getMessage().startswith(f"Phase {phase} took"):
            raise KeyboardInterrupt
        return False

    handler, logger = logging.Handler(), logging.getLogger("bpe_scale")
    handler.addFilter(interrupt)
    logger.addHandler(handler)
    try:
        make(output, f"{output}-after-{phase}", "--verbose")
    except AssertionError as failure:
        if not str(failure).endswith("status 130"):
            raise
        return
    finally:
        logger.removeHandler(handler)
    sys.exit(f"The job for {output} has no phase {phase} to interrupt.")


def decoded() -> str:
    return run("decode", "--tokens", "tokens", "--document", "1")


def unpickled() -> tuple[Any, ...]:
    tokenizer, data = pickle.loads(Path("objects.pickle").read_bytes())
    return answers(tokenizer, TEXT), [row.tolist() for row in data]


def play_release() -> None:
    """Fill the current folder, and note what the release itself reads from it."""
    assert not Path(bpe_scale.__file__).is_relative_to(ROOT / "bpe_scale")
    write_inputs(Path())
    shutil.copy(ROOT / "data" / "sample-1.parquet", "corpus")
    expected = {output: make(output) for output in COMMANDS}
    for output, phase in STOPS:
        make_unfinished(output, phase)
    objects = bpe_scale.Tokenizer.load("mixed"), bpe_scale.TokenDataset("ranked-tokens")
    Path("objects.pickle").write_bytes(pickle.dumps(objects))
    Path("expected.pickle").write_bytes(
        pickle.dumps(expected | {"decode": decoded(), "unpickle": unpickled()})
    )


def stored_checks(old: Sequence[str]) -> Iterator[Check]:
    played = subprocess.run([*old, SCRIPTS / "check_release.py", "--play-release"], stderr=subprocess.PIPE)
    if played.returncode:
        sys.exit(f"The release failed:\n{played.stderr.decode()[-2000:]}")
    expected = pickle.loads(Path("expected.pickle").read_bytes())
    yield "decode --tokens", decoded, expected["decode"]
    yield "unpickle", unpickled, expected["unpickle"]
    for output in COMMANDS:
        yield f"open {output}", partial(meaning, output, output), expected[output]
    for output in COMMANDS:  # from the release's tokenizers, counts and tokens
        yield f"make {output} anew", partial(make, output, f"new-{output}"), expected[output]
    for output, phase in STOPS:
        yield (
            f"resume {output} after {phase}",
            partial(make, output, f"{output}-after-{phase}"),
            expected[output],
        )
    for output in COMMANDS:
        yield f"run again on {output}", partial(make, output), expected[output]


def corpus_checks(old: Sequence[str], corpus: Path) -> Iterator[Check]:
    def digest(python: Sequence[str], command: str, out: str) -> str:
        flags = ["--tokenizer", "old-train"] if command == "encode" else []
        line = [*python, "-m", f"bpe_scale.{command}", "--shards", corpus, "--out", out, "--quiet", *flags]
        subprocess.run(
            line, check=True, stdout=subprocess.DEVNULL, env=os.environ | {"PYTHONPATH": str(ROOT)}
        )
        return readers[command](Path(out))

    readers = {
        "train": partial(digests.learned, count=sys.maxsize),
        "count": digests.counts,
        "encode": digests.tokens,
    }
    for command in readers:
        expected, new = digest(old, command, f"old-{command}"), partial(digest, [sys.executable], command)
        yield f"{command} {corpus}", partial(new, f"new-{command}"), expected
        yield f"{command} {corpus} again, on the release's output", partial(new, f"old-{command}"), expected


def passes(name: str, action: Callable[[], Any], expected: Any) -> bool:
    """The action's log is shown only if it fails."""
    with contextlib.redirect_stderr(io.StringIO()) as log:
        try:
            fault = None if action() == expected else "the result differs from the release's"
        except Exception as error:
            fault = repr(error)
    print(f"FAILED  {name}: {fault}\n{log.getvalue()}" if fault else f"ok      {name}", flush=True)
    return not fault


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "ref", nargs="?", default=LATEST, help=f"the release's git revision (default: {LATEST})"
    )
    parser.add_argument(
        "--corpus", type=Path, metavar="DIR", help="also compare merges, counts and ids on this"
    )
    parser.add_argument("--play-release", action="store_true", help=argparse.SUPPRESS)
    flags = parser.parse_args()
    if flags.play_release:
        play_release()
        return 0
    old, corpus = release_python(flags.ref), flags.corpus and flags.corpus.resolve()
    print(f"{flags.ref} against {Path(bpe_scale.__file__).parent}")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        checks = chain(stored_checks(old), corpus_checks(old, corpus) if corpus else ())
        results = [passes(*check) for check in checks]
    print(f"{sum(results)} of {len(results)} checks passed.")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
