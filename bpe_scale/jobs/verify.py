"""Check every file of a token folder against its manifest."""

from typing import Any

from bpe_scale.errors import BpeError
from bpe_scale.execution.progress import progress_bar
from bpe_scale.jobs.options import VerifyOptions, takes
from bpe_scale.tokens.layout import REMEDY, read_layout
from bpe_scale.tokens.stream import check_ids, read_lengths

SHOWN_FAULTS = 20


@takes(VerifyOptions)
def verify_tokens(options: VerifyOptions) -> dict[str, Any]:
    """Check the sizes, checksums, offsets and ids of the token folder `tokens`.

    Return the command's summary, or raise a `BpeError` that names the files that fail.
    """
    layout = read_layout(options.tokens)
    segments, faults = layout.segments, []
    total = sum(segment.ids.size + segment.offsets.size for segment in segments)
    with progress_bar("verifying", total, options.quiet) as advance:
        for segment in segments:
            offsets = (lengths.nbytes for lengths in read_lengths(layout, segment))
            for steps in check_ids(layout, segment), offsets:
                try:
                    for size in steps:
                        advance(size)
                except BpeError as error:
                    faults.append(str(error).removesuffix(REMEDY).rstrip())
    if faults:
        verdict = f"{len(faults):,} of {2 * len(segments):,} files failed the check. {REMEDY}"
        raise BpeError("\n".join([*faults[:SHOWN_FAULTS], verdict]))
    documents = sum(segment.documents for segment in segments)
    ids = sum(segment.tokens for segment in segments)
    return {"verified": str(layout.folder), "files": 2 * len(segments), "documents": documents, "tokens": ids}
