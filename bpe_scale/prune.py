"""Shrink a BPE vocabulary to the tokens that a corpus uses most. Every text still encodes."""

from bpe_scale.cli.command import command, summary_of
from bpe_scale.jobs.options import PruneOptions

main = command("prune", __doc__, summary_of("prune_tokenizer"), PruneOptions)

if __name__ == "__main__":
    raise SystemExit(main())
