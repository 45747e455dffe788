"""Open one source of a mixture: choose its rows, and find where it starts among them."""

from bpe_scale.errors import BpeError
from bpe_scale.tokens.read.manifest import Layout
from bpe_scale.tokens.read.stream import document_lengths
from bpe_scale.tokens.samples.packing import SourceRows, document_rows, stream_rows
from bpe_scale.tokens.samples.state import Cursor


def open_source(name: str, layout: Layout, new: Cursor, old: Cursor | None) -> tuple[SourceRows, Cursor]:
    """Its rows and its start. `new` is what the arguments ask for, and `old` is from a state."""
    changes = _changes(layout, new, old) if old else []
    if old and old.row and changes:
        raise BpeError(
            f"{name} is part of the way through a pass with {' and '.join(changes)}, so other rows "
            "would repeat some of its tokens and skip others. Pass the same again, or, to start this "
            'source anew, remove it from the state\'s "sources".'
        )
    if old:
        new = new._replace(key=old.key, seed=old.seed, passes=old.passes, row=old.row)
    if old and not changes:  # a source keeps its rows when chats join or leave the mixture
        new = new._replace(labeled_only=old.labeled_only)
    rows = _rows(name, layout, new)
    if old and not changes and old.rows != len(rows):
        raise BpeError(
            f"{name} has {len(rows):,} rows, and the state says {old.rows:,}. Use an unedited state."
        )
    return rows, new._replace(rows=len(rows))


def _changes(layout: Layout, new: Cursor, old: Cursor) -> list[str]:
    """The earlier value of each argument that now cuts the folder into other rows."""
    changed = {"length": old.length != new.length, "pack": old.pack != new.pack}
    if layout.masked and old.labeled_only and old.too_long != new.too_long:
        changed["too_long"] = document_lengths([layout]).longest > old.length
    return [f"{name}={getattr(old, name)!r}" for name in changed if changed[name]]


def _rows(name: str, layout: Layout, cursor: Cursor) -> SourceRows:
    length, too_long = cursor.length, cursor.too_long if layout.masked else "split"
    if cursor.pack != "stream":
        rows = document_rows(layout, length, cursor.pack, cursor.labeled_only, too_long)
    elif too_long == "split" or not cursor.labeled_only:
        rows = stream_rows(layout, length, cursor.labeled_only)
    else:
        raise BpeError(
            f'pack="stream" would cut the conversations of {layout.folder}, and answers would '
            'lose their questions. Leave pack out, use pack="whole", or confirm with too_long="split".'
        )
    if rows:
        return rows
    if layout.tokens and (cursor.pack != "stream" or layout.tokens >= length):
        raise BpeError(
            f"{name} gives no sample of {length:,} tokens that has a label. Its lengths are: "
            f"{document_lengths([layout])}. Give a larger length, or leave it out."
        )
    remedy = 'Pass pack="whole", which pads.' if layout.tokens else "Leave it out."
    raise BpeError(f"{name} has {layout.tokens:,} tokens, too few for a sample of {length:,}. {remedy}")
