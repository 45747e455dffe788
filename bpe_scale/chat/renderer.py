"""The process that renders for one worker. `process.py` starts it and is the other end of its pipes.

Jinja's sandbox keeps a template from files and Python objects, but one expression can still fill the memory
or compute for hours. Only a process's own limits stop every such case. This one imports little but Jinja.
"""

import pickle
import random
import resource
import signal
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import pairwise

from bpe_scale.chat.marks import BadConversation, Rejected
from bpe_scale.chat.process import MEMORY, MEMORY_PER_BYTE, Rendered, RendererSetup, Stopped
from bpe_scale.chat.rows.conversations import Conversation, RowParser
from bpe_scale.chat.templates.dialect import Dialect, linked
from bpe_scale.chat.templates.omissions import OmissionFinder, explain_rejection
from bpe_scale.chat.templates.special import SpecialTokens
from bpe_scale.chat.templates.template import ChatTemplate

REPLY_BYTES = 512 << 10
GROWTH, MOST_ADDED = 2, 512 << 10  # a text has at most GROWTH times its record's bytes, and this many more
SECONDS_PER_BYTE = 1e-5


class _OutOfTime(BaseException):
    """No `Exception`, which would pass for the template's own."""


def serve() -> None:
    """Answer the setup with None, and each batch with one `Rendered` or more. `Stopped` comes last."""

    def interrupt(*_: object) -> None:
        raise _OutOfTime

    signal.signal(signal.SIGVTALRM, interrupt)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    with suppress(EOFError):
        for reply in _replies():
            pickle.dump(reply, sys.stdout.buffer)
            sys.stdout.buffer.flush()


def _replies() -> Iterator[Rendered | Stopped | None]:
    setup: RendererSetup = pickle.load(sys.stdin.buffer)
    index = None
    try:
        _limit_memory(0)
        with _time_limit(setup.seconds):
            rows = RowRenderer(setup)
        yield None
        while True:
            _limit_memory(None)
            data, offsets = pickle.load(sys.stdin.buffer)
            _limit_memory(len(data))
            reply, size = Rendered([], {}, Counter()), 0
            for index, (start, stop) in enumerate(pairwise(offsets)):
                text = b""
                try:
                    if stop > start:
                        with _time_limit(setup.seconds + SECONDS_PER_BYTE * (stop - start)):
                            text = rows.render(data[start:stop], reply.notes)
                except BadConversation as fault:
                    reply.faults[len(reply.texts)] = str(fault)
                reply.texts.append(text)
                size += len(text)
                if size >= REPLY_BYTES or index == len(offsets) - 2:
                    yield reply
                    reply, size = Rendered([], {}, Counter()), 0
    except BadConversation as fault:
        cause = str(fault)
    except _OutOfTime:
        cause = (
            f"it was stopped after {setup.seconds:g} seconds or more on one conversation. Repair its loops."
        )
    except MemoryError:
        cause = (
            "it was stopped because its memory grows out of all proportion to the conversation. Repair it."
        )
    yield Stopped(cause, index)


class RowRenderer:
    """From a row to its text, with marks."""

    def __init__(self, setup: RendererSetup) -> None:
        """Raises BadConversation if "default" is unusable. "tool_use" fails only the chats that need it."""
        self._parser = RowParser(setup.choices)
        self._default = self._tool_use = _CheckedTemplate(setup, setup.sources["default"])
        self._tool_fault = ""
        if "tool_use" in setup.sources:
            try:
                self._tool_use = _CheckedTemplate(setup, setup.sources["tool_use"])
            except BadConversation as fault:
                self._tool_fault = f'it has tools, and the template named "tool_use" cannot be used: {fault}'

    def render(self, record: bytes, notes: Counter[str]) -> bytes:
        try:
            conversation, *other_side = self._parser.parse(record)
        except RecursionError:
            raise BadConversation("the conversation is nested too deeply. Repair it.") from None
        if conversation.tools and self._tool_fault:
            raise BadConversation(self._tool_fault)
        template = self._tool_use if conversation.tools else self._default
        text, without_reasoning = template.render(conversation, record)
        for other in other_side:  # a pair is skipped whole, so that both folders have the same pairs
            try:
                template.render(other, record)
            except BadConversation as fault:
                raise BadConversation(f"on the other side of the pair, {fault}") from None
        if without_reasoning:
            notes["reasoning left out"] += without_reasoning
        return text


class _CheckedTemplate:
    """A template that gets conversations in its dialect, and must write all of each."""

    def __init__(self, setup: RendererSetup, source: str) -> None:
        template = ChatTemplate(
            source, setup.tokens, SpecialTokens(setup.special, setup.parse_special), setup.now
        )
        dialect = Dialect(template.plain, source)
        self._marked, self._plain = (
            partial(dialect.run, template.render),
            partial(dialect.run, template.plain),
        )
        self._omissions = OmissionFinder(lambda stand_in: self._plain(linked(stand_in)), source)
        self._is_random = "random" in source or "lipsum" in source

    def render(self, conversation: Conversation, record: bytes) -> tuple[bytes, int]:
        """The text, and the number of earlier turns whose reasoning it lacks."""
        if self._is_random:
            random.seed(record)
        try:
            rendered = self._marked(conversation)
            text = rendered.encode(errors="surrogateescape")
        except UnicodeEncodeError:
            raise BadConversation("the template writes a lone surrogate. Repair it.") from None
        except Rejected as rejection:
            raise explain_rejection(rejection, conversation, self._plain) from None
        except BadConversation:  # that a field is omitted says more than that its mask cannot be placed
            self._omissions.check(conversation, self._plain(conversation))
            raise
        if len(text) > GROWTH * len(record) + MOST_ADDED:
            raise BadConversation(
                f"the template makes {len(text):,} bytes of a conversation of {len(record):,}. Repair it."
            )
        return text, self._omissions.check(conversation, rendered)


def _limit_memory(batch_bytes: int | None) -> None:
    """None lifts the limit, for as long as it takes to receive a batch."""
    hard = resource.getrlimit(resource.RLIMIT_DATA)[1]
    soft = hard if batch_bytes is None else MEMORY + MEMORY_PER_BYTE * batch_bytes
    with suppress(ValueError):  # the system's own limit is lower
        resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))


@contextmanager
def _time_limit(seconds: float) -> Iterator[None]:
    """In processor time. The second timer kills the process if one long call never sees the first."""
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    signal.setitimer(signal.ITIMER_PROF, 2 * seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.setitimer(signal.ITIMER_PROF, 0)
