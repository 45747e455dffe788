"""What stands in for a lock in a bucket: a small object that a job renews for as long as it writes.

A job writes its claim and then lists the claims. A listing shows every finished write, so of two jobs at
least one sees the other, and steps back. A claim that is not renewed lapses, as that of a killed job does.
Claims of the same job are no rivals, since they write the same files. So a resumed job never waits.
"""

import logging
import random
import threading
import time
from contextlib import suppress

from bpe_scale.errors import BpeError
from bpe_scale.forks import no_fork
from bpe_scale.store import remote
from bpe_scale.store.buckets import BucketPath, StoredPath

RENEW_SECONDS = 4.0
LAPSE_SECONDS = 30.0

log = logging.getLogger(__name__)


class Claimed(BpeError):
    """Another job has the folder."""


class Claim:
    """A context manager. `claims` is the folder of the claims, and `shown` what messages call the output."""

    def __init__(self, claims: BucketPath, job: str, rank: int = 0, shown: str = "") -> None:
        self._path, self._job, self._shown = claims / f"{job}-{rank}", job, shown or claims
        self._renewed = 0.0  # when the last write of the claim began
        self._lost, self._ended = False, threading.Event()
        self._renewing = threading.Lock()
        self._thread = threading.Thread(target=self._keep_renewing, daemon=True)

    def __enter__(self) -> "Claim":
        first_seen: dict[str, int] = {}
        while rivals := self._write():
            self._path.unlink()
            if any(written - first_seen.get(name, written) > 1 for name, written in rivals.items()):
                raise Claimed(f"Another job is writing to {self._shown}. Wait for it, or pick another --out.")
            if not first_seen:
                log.info("Another job has claimed %s. Waiting to see whether it still runs.", self._shown)
            first_seen = rivals | first_seen
            time.sleep(random.SystemRandom().uniform(0, RENEW_SECONDS / 4))
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._thread.join()
        with suppress(BpeError):  # it lapses by itself
            self._path.unlink()

    def require_held(self, *written: StoredPath) -> None:
        """Call it before each step that would harm another job's output, and after it with what it wrote.

        A write that ended after the claim was lost may lie among another job's files, so it is undone.
        """
        if time.time() - self._renewed > LAPSE_SECONDS / 2:
            self._renew()
        if self._lost:
            for path in written:
                path.unlink()
            raise Claimed(
                f"Another job took over {self._shown} while this one was stalled. Wait for it, or pick "
                "another --out."
            )

    def _write(self) -> dict[str, int]:
        """Write the claim, delete lapsed ones, and return when each rival was last renewed."""
        self._renewed = time.time()
        self._path.write_bytes(b"claimed\n")
        claims = {
            file.base: file.times[0] for file in remote.list_folder(self._path.parent.file) if file.times
        }
        now, rivals = max(claims.values(), default=0), {}  # by the store's clock
        for name, written in claims.items():
            if name.rpartition("-")[0] == self._job:
                continue
            if now - written > LAPSE_SECONDS:
                self._path.with_name(name).unlink()
            else:
                rivals[name] = written
        return rivals

    def _renew(self) -> None:
        """After a stall, the claim holds only if no other job has deleted it or stands beside it."""
        with self._renewing, no_fork():  # a child must not inherit the locks of a request under way
            last, began = self._renewed, time.time()
            if self._lost or (began - last > LAPSE_SECONDS / 2 and not self._path.exists()):
                self._lost = True
                return
            self._path.write_bytes(b"claimed\n")
            if time.time() - last > LAPSE_SECONDS - 1:
                self._lost = bool(self._write())
            self._renewed = began

    def _keep_renewing(self) -> None:
        while not self._ended.wait(RENEW_SECONDS):
            with suppress(BpeError):  # the job's own requests report a store that stays away
                self._renew()
