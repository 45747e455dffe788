"""Kill jobs at random moments, run them again, and compare their output with an undisturbed run's.

    python scripts/kill_test.py --shards corpus/cjk --memory 300M --runs 50

The runs take turns at counting, merging and encoding, and at killing the coordinator or one worker with
SIGKILL. A job must outlive its worker, and no worker may outlive its coordinator. Pick a --memory that
forces rounds and has room for two workers. The moments follow the job's log, so they hold on a busy machine.
"""

import argparse
import hashlib
import random
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from bpe_scale import BpeError, TokenDataset, verify_tokens

STAGES = "counting", "merging", "encoding"
VICTIMS = "coordinator", "worker"
TRIES = 10  # a kill can come after its victim has ended


class Step(NamedTuple):
    """A stretch of a job, from one of its log's lines on phases to the next."""

    number: int
    phase: str  # or "after" one
    seconds: float
    forks: bool


class Job(NamedTuple):
    command: list[str]
    out: Path

    def start(self) -> subprocess.Popen[str]:
        command = [sys.executable, "-m", "bpe_scale", *self.command, "--out", str(self.out), "--verbose"]
        return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)

    def finish(self) -> list[Step]:
        """Run it to its end."""
        lines, starts, forks = [], [], set()
        with self.start() as process:
            for line in process.stderr or ():
                lines.append(line)
                if phase := phase_of(line):
                    starts.append((phase, time.monotonic()))
                elif (worker := re.match(r"Process (\d+) starts", line)) and int(worker[1]) != process.pid:
                    forks.add(len(starts) - 1)
        if process.returncode:
            raise AssertionError(f"{self.command[0]} fails with status {process.returncode}: {lines[-1:]}")
        ends = [*(start for _, start in starts[1:]), time.monotonic()]
        return [Step(n, phase, ends[n] - start, n in forks) for n, (phase, start) in enumerate(starts)]

    def digest(self) -> str:
        if self.command[0] == "train":
            return hashlib.sha256((self.out / "tokenizer.json").read_bytes()).hexdigest()
        verify_tokens(self.out, quiet=True)
        digest = hashlib.sha256()
        for document in TokenDataset(self.out):
            digest.update(len(document).to_bytes(8, "little") + document.tobytes())
        return digest.hexdigest()


def phase_of(line: str) -> str | None:
    found = re.match(r"Phase (\w+) (begins|took)", line)
    return found and (found[1] if found[2] == "begins" else f"after {found[1]}")


def kill(job: Job, victim: str, step: Step, dice: random.Random) -> str | None:
    """Return the phase that the kill hit, or None if it came too late."""
    with job.start() as process:
        assert process.stderr
        coordinator, phases = psutil.Process(process.pid), filter(None, map(phase_of, process.stderr))
        seen = [phase for _, phase in zip(range(step.number + 1), phases, strict=False)]
        time.sleep(dice.random() * step.seconds)
        workers = coordinator.children()
        if victim == "coordinator":
            process.kill()
        elif workers:
            with suppress(psutil.NoSuchProcess):
                dice.choice(workers).kill()
        try:
            process.wait(timeout=600)
            deadline = time.monotonic() + 10
            while any(map(is_alive, workers)):
                if time.monotonic() > deadline:
                    raise AssertionError("a worker outlives its coordinator")
                time.sleep(0.01)
        finally:
            for leftover in filter(is_alive, [coordinator, *workers]):
                leftover.kill()
        rest = process.stderr.readlines()
    if victim == "worker":
        if process.returncode:
            raise AssertionError(f"the job does not outlive its worker: {rest[-1:]}")
        deaths = [number for number, line in enumerate(rest) if "A worker died" in line]
        if not deaths:
            return None
        rest = rest[: deaths[0]]
    elif process.returncode != -signal.SIGKILL:
        return None
    return [*seen, *filter(None, map(phase_of, rest))][-1]


def is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def trial(job: Job, victim: str, steps: list[Step], expected: str, dice: random.Random) -> str:
    """Return the phase that was hit. Longer steps are likelier, but short ones get their share."""
    for _ in range(TRIES):
        shutil.rmtree(job.out, ignore_errors=True)
        step = dice.choices(steps, [step.seconds**0.5 for step in steps])[0]
        if phase := kill(job, victim, step, dice):
            with suppress(BpeError, FileNotFoundError):  # what opens at all must be whole
                if job.digest() != expected:
                    raise AssertionError(f"a kill in {phase} leaves wrong output that opens")
            job.finish()
            if job.digest() != expected:
                raise AssertionError(f"the output differs after a kill in {phase}")
            if litter := [*job.out.rglob("*.partial")]:
                raise AssertionError(f"a kill in {phase} leaves {litter[0]}")
            return phase
    raise AssertionError(f"{TRIES} kills came too late; give a larger corpus")


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--shards", nargs="+", required=True)
    parser.add_argument("--memory", default="300M", help="for training")
    parser.add_argument("--vocab-size", default="4096")
    parser.add_argument("--pattern", default="gpt2")
    parser.add_argument("--runs", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    flags = parser.parse_args(argv)
    common = ["--shards", *flags.shards, "--workers", "2"]
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        settings = ["--vocab-size", flags.vocab_size, "--pattern", flags.pattern, "--memory", flags.memory]
        train = Job(["train", *common, *settings], folder / "tokenizer")
        encode = Job(["encode", *common, "--tokenizer", str(train.out)], folder / "tokens")
        training, encoding = train.finish(), encode.finish()
        print(f"Rounds of merging: {sum(step.phase == 'merging' for step in training)}")
        plans = [
            (train._replace(out=folder / "again"), training[:2], train.digest()),
            (train._replace(out=folder / "again"), training[2:], train.digest()),
            (encode._replace(out=folder / "again"), encoding, encode.digest()),
        ]
        hits, failures = Counter[tuple[str, str]](), 0
        for run in range(flags.runs):
            (job, steps, expected), victim = plans[run % len(STAGES)], VICTIMS[run % len(VICTIMS)]
            if victim == "worker" and not any(step.forks for step in steps):
                victim = "coordinator"  # this stage is too small for workers
            steps = [step for step in steps if step.forks or victim == "coordinator"]
            try:
                phase = trial(job, victim, steps, expected, random.Random(f"{flags.seed} {run}"))
                hits[victim, phase] += 1
                print(
                    f"{run + 1:3} {STAGES[run % len(STAGES)]}: {victim} killed, {phase}: identical",
                    flush=True,
                )
            except AssertionError as failure:
                failures += 1
                print(
                    f"{run + 1:3} {STAGES[run % len(STAGES)]}: {victim} killed: FAILED, {failure}", flush=True
                )
    for (victim, phase), count in sorted(hits.items()):
        print(f"{count:3} {victim}, {phase}")
    print(f"{flags.runs - failures} of {flags.runs} runs gave identical output.")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
