"""The table of commands. The modules here are for those that print more than a job's summary."""

from bpe_scale.cli.command import Command
from bpe_scale.cli.options import DecodeOptions, ShowOptions
from bpe_scale.jobs import options

COMMANDS = {
    "train": Command(
        "jobs.train:training_summary",
        options.TrainOptions,
        "Train a BPE tokenizer on a corpus, or on counts that `count` stored.",
        "train --shards data/ --vocab-size 1000 --out my-tokenizer",
    ),
    "count": Command(
        "jobs.count:count_shards",
        options.CountOptions,
        "Count how often each chunk (pre-token) occurs in a corpus. `train --counts`\n"
        "can then train on any mixture of such counts without reading the text again.",
        "count --shards data/ --out counts\ntrain --counts counts --vocab-size 1000 --out from-counts",
    ),
    "encode": Command(
        "jobs.encode:encode_shards",
        options.EncodeOptions,
        "Encode a corpus into token files that training code can memory-map.",
        "encode --shards data/ --tokenizer tokenizer --out tokens",
    ),
    "show": Command(
        "cli.commands.show:show",
        ShowOptions,
        "Print the tokens of a text, and their ids.",
        'show --tokenizer tokenizer "The tide is out."',
        report=None,
    ),
    "decode": Command(
        "cli.commands.decode:decode",
        DecodeOptions,
        "Print the text of some ids, or of a document in a token folder.",
        "decode --tokenizer tokenizer --tokens tokens --document 0",
        report=None,
    ),
    "convert": Command(
        "jobs.convert:convert_tokenizer",
        options.ConvertOptions,
        "Write a tokenizer in another format, or cut it down to a smaller vocabulary.",
        "convert tokenizer --to tiktoken --out ranks.tiktoken",
    ),
    "export": Command(
        "jobs.export:export_tokens",
        options.ExportOptions,
        "Rewrite token folders for Megatron, nanotron, llm.c or nanoGPT.",
        "export --tokens tokens --to megatron --out for-megatron",
    ),
    "extend": Command(
        "jobs.extend:extend_tokenizer",
        options.ExtendOptions,
        "Add tokens for a language or a domain to a BPE or WordPiece tokenizer.\n"
        "Every existing token keeps its id.",
        "extend --tokenizer tokenizer --shards data/ --add 500 --out larger",
    ),
    "prune": Command(
        "jobs.prune:prune_tokenizer",
        options.PruneOptions,
        "Shrink a BPE vocabulary to the tokens that a corpus uses most. It can also\n"
        "remove chosen tokens and those of too few documents. Any text that could be\n"
        "encoded before can still be encoded.",
        "prune --tokenizer tokenizer --shards data/ --vocab-size 1200 --out smaller",
    ),
    "evaluate": Command(
        "jobs.evaluate:evaluate_tokenizers",
        options.EvaluateOptions,
        "Compare tokenizers on a corpus. Show how well each compresses it, how much of\n"
        "each vocabulary it uses, and which tokens are unhealthy.",
        "evaluate --tokenizer tokenizer --shards data/ --html report.html",
        report="cli.commands.evaluate:print_report",
    ),
    "shard": Command(
        "jobs.shard:shard_corpus",
        options.ShardOptions,
        "Rewrite a corpus as Parquet shards of even size, with all of its columns.",
        "shard --shards data/ --shard-size 100K --out even",
    ),
    "verify": Command(
        "jobs.verify:verify_tokens",
        options.VerifyOptions,
        "Check that the files of a token folder are complete and undamaged.",
        "verify --tokens tokens",
    ),
}
