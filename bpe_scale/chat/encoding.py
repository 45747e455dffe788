"""The `Encoding` of `encode --chat`: its template, how it reads rows, and the work of one task."""

import dataclasses
import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

from bpe_scale.chat import masking, process
from bpe_scale.chat.marks import BadConversation
from bpe_scale.chat.masking import MaskingEncoder
from bpe_scale.chat.process import Renderer, RendererSetup
from bpe_scale.chat.rows import layouts
from bpe_scale.chat.rows.conversations import RowChoices, checked_variables
from bpe_scale.corpus.formats.base import ObjectReading
from bpe_scale.encoding import snapshot
from bpe_scale.encoding.missing import BadDocuments
from bpe_scale.errors import BpeError
from bpe_scale.forks import no_fork
from bpe_scale.formats.transformers.config import read_template
from bpe_scale.formats.transformers.metadata import roles
from bpe_scale.model.model import Model
from bpe_scale.runner.task_input import TaskInput
from bpe_scale.settings import PathLike, Reading
from bpe_scale.store.buckets import StoredPath, stored_path
from bpe_scale.store.files import STATE, fingerprint
from bpe_scale.store.locks import write_once
from bpe_scale.store.outputs import Receipt
from bpe_scale.tokens.batch import TokenBatch
from bpe_scale.tokens.layout import MASKED_TOKENS, holds_parquet
from bpe_scale.tokens.read.manifest import read_layout
from bpe_scale.tokens.read.stream import document_lengths
from bpe_scale.tokens.write.encoding import Encoding, Write

TIME_FILE = "chat-time"

log = logging.getLogger(__name__)


class ChatEncoding(Encoding):
    masked = True
    held = process.MEMORY
    scratch_per_byte = process.MEMORY_PER_BYTE + masking.SCRATCH_PER_BYTE

    def __init__(self, setup: RendererSetup, reading: Reading, folder: StoredPath) -> None:
        """Refuse now a template that no conversation could use."""
        Renderer(setup).close()
        self.reading, self.setup = _reading(reading, setup.choices), setup
        self._facts = {
            "template": fingerprint(sorted(setup.sources.items()), sorted(setup.tokens.items())),
            "choices": fingerprint(*setup.choices),
        }
        if any("strftime_now" in source for source in setup.sources.values()):
            self.setup = setup._replace(now=_first_time(folder, setup.now))
            self._facts["time"] = self.setup.now.isoformat()

    def facts(self) -> dict[str, Any]:
        return {"chat": self._facts}

    def run(self, task_input: TaskInput, shared: Path, cache: int, write: Write) -> Receipt:
        coder = MaskingEncoder(
            snapshot.worker_model(shared),
            self.setup.parse_special,
            lambda: snapshot.worker_encoder(shared, min(task_input.table_bytes, cache)),
        )
        notes = Counter[str]()
        with closing(Renderer(self.setup)) as renderer:
            return write(_encoded(task_input, renderer, coder, notes)) | {"chat": dict(notes)}

    def check(self, receipts: Sequence[Receipt]) -> None:
        if not any(receipt["chat"].get("tokens to learn") for receipt in receipts):
            count = sum(receipt["chat"].get("nothing to learn", 0) for receipt in receipts)
            raise BpeError(
                f"No token of the {count:,} conversations that were read would be learned. Only the turns of "
                'the role "assistant" are. Check the names of the roles, their weights, and --column.'
            )

    def summary(self, model: Model, receipts: Sequence[Receipt], folder: StoredPath) -> dict[str, Any]:
        """It also warns of what the model will not learn."""
        notes = sum((Counter(receipt["chat"]) for receipt in receipts), Counter[str]())
        if count := notes["nothing to learn"]:
            log.warning("%d conversations have nothing to learn. Check their roles and weights.", count)
        tokens, lengths = sum(receipt["tokens"] for receipt in receipts), {}
        with suppress(BpeError):  # other ranks have yet to finish
            found = document_lengths([read_layout(folder)])
            lengths = {
                "median length": found.median,
                "99th percentile length": found.percentile_99,
                "longest conversation": found.longest,
            }
        return {
            "tokens to learn": notes["tokens to learn"],
            "percent learned": 100 * notes["tokens to learn"] / tokens if tokens else None,
            **lengths,
            "earlier turns without reasoning": notes["reasoning left out"] or None,
            "template's time": self._facts.get("time"),
        }


def renderer_setup(
    model: Model, template: PathLike | None, parse_special: bool, choices: RowChoices
) -> RendererSetup:
    if template is None:
        name, sources = "The model's chat template", _sources(model)
    else:
        name = f"The chat template {template}"
        sources = {"default": read_template(stored_path(template, "--chat-template"))}
    config = {
        **model.metadata.config,
        **model.metadata.config.get("extra_special_tokens", {}),
        **roles(model),
    }
    tokens = {
        role: text for role, text in config.items() if role.endswith("_token") and isinstance(text, str)
    }
    special = [token.text for token in model.rules.added if token.special]
    return RendererSetup(
        name, sources, tokens, special, parse_special, datetime.now(), process.SECONDS, choices
    )


def row_choices(column: str, learn: str | None, drop: tuple[str, ...], variables: object) -> RowChoices:
    try:
        checked = checked_variables(variables, "--template-vars")
    except BadConversation as fault:
        raise BpeError(str(fault)) from None
    if needed := sorted({"role", "content", "user", "assistant", column} & {*drop}):
        raise BpeError(f'--drop-fields names "{needed[0]}", which every conversation needs. Leave it out.')
    return RowChoices(None if column == Reading.column else column, learn, drop, checked)


def _sources(model: Model) -> dict[str, str]:
    stored = model.metadata.config.get("chat_template")
    if isinstance(stored, list):
        stored = {each.get("name"): each.get("template") for each in stored if isinstance(each, dict)}
    named: dict[Any, Any] = stored if isinstance(stored, dict) else {"default": stored}
    sources = {name: named[name] for name in ("default", "tool_use") if isinstance(named.get(name), str)}
    if not sources.get("default"):
        raise BpeError(
            "The tokenizer has no default chat template. Give the folder of a model that has one, or name a "
            "Jinja file with --chat-template."
        )
    return sources


def _reading(reading: Reading, choices: RowChoices) -> ObjectReading:
    def kept(names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(name for name in names if name not in drop)

    drop = {*choices.drop}
    for spellings in layouts.SYSTEM, layouts.TOOLS, layouts.REASONING_COLUMNS:
        if spellings[0] in drop:
            drop.update(spellings)
    return ObjectReading(
        **dataclasses.asdict(reading),
        layouts=tuple((each.required, kept(each.optional)) for each in layouts.layouts_for(choices.column)),
        opaque=layouts.MEDIA,
        rivals=layouts.SIDES if choices.column is None else (),
        paired=kept(layouts.SIDES) if choices.column in layouts.SIDES else (),
    )


def _first_time(folder: StoredPath, now: datetime) -> datetime:
    """When the first run into this folder began, so that every rank and every resumed run writes one date."""
    format = MASKED_TOKENS
    if holds_parquet(folder):
        with no_fork():
            from bpe_scale.tokens.write.parquet_folder import PARQUET
        format = PARQUET
    for manifest in format.manifests(folder)[:1]:
        with suppress(BpeError, KeyError, TypeError, ValueError):
            return datetime.fromisoformat(format.read(manifest)["chat"]["time"])
    path = folder / STATE / TIME_FILE
    with suppress(ValueError):
        return datetime.fromisoformat(write_once(path, now.isoformat(timespec="seconds")))
    raise BpeError(f"{path} is damaged. Delete it, and run the job again.")


def _encoded(
    task_input: TaskInput, renderer: Renderer, coder: MaskingEncoder, notes: Counter[str]
) -> Iterator[TokenBatch]:
    for batch in task_input.batches():
        first, kept = 0, batch.kept
        for rendered in renderer.render(batch.data.tobytes(), batch.offsets.tolist(), batch.locate):
            ids, ends, mask, faults, dropped_bytes = coder.encode(rendered.texts)
            if faults := dict(sorted((rendered.faults | faults).items())):
                batch = task_input.skip_or_refuse(
                    batch, BadDocuments(faults[min(faults)], [first + at for at in faults])
                )
            first += len(ends)
            task_input.dropped_bytes += dropped_bytes
            part = TokenBatch(ids, ends, mask, kept)
            learned = np.diff(np.flatnonzero(mask).searchsorted(part.bounds))
            notes.update(rendered.notes)
            notes["tokens to learn"] += int(learned.sum())
            notes["nothing to learn"] += int(((learned == 0) & (part.lengths > 0)).sum())
            yield part
            kept = ()
