import errno
import json
import pickle
import random
import struct
from functools import partial
from pathlib import Path
from unittest.mock import ANY

import humanize
import numpy as np
import pytest
from datatrove.io import get_datafolder
from datatrove.pipeline.tokens.megatron_tokenizer import MegatronTokenizedFile
from datatrove.pipeline.tokens.tokenizer import TokenizedFile
from datatrove.tools.check_dataset import check_dataset, load_dataset_bytes, load_doc_ends
from tokenizers import Tokenizer, models

from bpe_scale import BpeError, export_tokens
from bpe_scale.cli.commands import COMMANDS
from bpe_scale.jobs import export as export_job
from bpe_scale.store.files import write_sealed
from bpe_scale.tokens.read import stream
from bpe_scale.tokens.write import exports
from bpe_scale.tokens.write.order import Shuffle
from tests.tokens.folders import edit_manifest, make_folder, overwrite

EOS, BOS = 998, 999
STACKS = ["megatron", "datatrove", "llmc", "nanogpt"]
_random = random.Random(0)
DOCUMENTS = [[number, *_random.choices(range(900), k=_random.choice([0, 3, 9, 70]))] for number in range(100)]
PARTS = [[[], *DOCUMENTS[:30]], [], [[]], [*DOCUMENTS[30:70], [], [], *DOCUMENTS[70:]]]
ENDED = [[*document, EOS] for document in DOCUMENTS]


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(stream, "BLOCK_TOKENS", 50)
    monkeypatch.setattr(stream, "BLOCK_DOCUMENTS", 7)
    monkeypatch.setattr(export_job, "Shuffle", partial(Shuffle, held_bytes=3000))
    monkeypatch.setattr(exports, "LLMC_SHARD_TOKENS", 500)


@pytest.fixture
def tokens(tmp_path):
    return make_folder(tmp_path / "tokens", PARTS, eos=EOS)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def contents(folder):
    """Every file but the manifest and the lock."""
    paths = [
        path for path in folder.rglob("*") if path.is_file() and path.name not in ("export.json", "lock")
    ]
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def joined(documents):
    return [id for document in documents for id in document]


def read_datatrove(path):
    ends = load_doc_ends(Path(f"{path}.index").open("rb"))  # noqa: SIM115
    return [np.frombuffer(row, "<u2").tolist() for row in load_dataset_bytes(path.open("rb"), ends)]


def read_ids(out, to, split="train"):
    paths = sorted(out.rglob(f"*{split}*.ds" if to == "datatrove" else f"*{split}*.bin"))
    return joined(np.fromfile(path, "<u2", offset=1024 * (to == "llmc")).tolist() for path in paths)


@pytest.mark.parametrize(
    ("dtype", "vocab_size", "width"), [("uint32", 65536, 2), ("uint16", 1000, 2), ("uint32", 65537, 4)]
)
def test_files_equal_those_of_datatroves_own_writers(tmp_path, dtype, vocab_size, width):
    eos = vocab_size - 1
    tokens = make_folder(tmp_path / "tokens", PARTS, dtype, eos, vocab_size=vocab_size)
    megatron = MegatronTokenizedFile(str(tmp_path / "megatron"), "train", token_size=width)
    datatrove = TokenizedFile(
        str(tmp_path / "datatrove"),
        "train.ds",
        tokenizer_name_or_path="a/b",
        save_final_metadata=True,
        token_size=width,
    )
    for document in DOCUMENTS:
        megatron.write([*document, eos])
        datatrove.write([*document, eos], None)
    megatron.close()
    datatrove.close()
    for to in "megatron", "datatrove":
        export_tokens(tokens, to, tmp_path / f"our-{to}", tokenizer_name="a/b")
        assert contents(tmp_path / f"our-{to}") == contents(tmp_path / to)


def test_the_readable_count_is_datatroves():
    for count in 1, 42, 999, 1000, 12_345, 999_999, 425_000_001, 15 * 10**12:
        assert exports._readable(count) == humanize.metric(count, unit="T")


def test_datatroves_checker_accepts_each_split(tokens, out, tmp_path):
    Tokenizer(models.WordLevel({"<e>": EOS}, "<e>")).save(str(tmp_path / "tokenizer.json"))
    export_tokens(tokens, "datatrove", out, val_fraction=0.1, shuffle=1)
    for split in "train", "val":
        check_dataset(get_datafolder(str(out / split)), str(tmp_path / "tokenizer.json"), "<e>")
    assert sorted(read_datatrove(out / "train/train.ds") + read_datatrove(out / "val/val.ds")) == ENDED


@pytest.mark.parametrize(
    ("vocab_size", "magic", "version", "dtype"), [(1000, 20240520, 1, "<u2"), (128256, 20240801, 7, "<u4")]
)
def test_llmc_shards_have_its_header_and_even_sizes(tmp_path, out, vocab_size, magic, version, dtype):
    eos = vocab_size - 1
    export_tokens(make_folder(tmp_path / "tokens", PARTS, eos=eos, vocab_size=vocab_size), "llmc", out)
    expected, files = joined([eos, *document] for document in DOCUMENTS), contents(out)
    assert sorted(files) == [f"tokens_train_{n + 1:06}.bin" for n in range(-(-len(expected) // 500))]
    shards = [np.frombuffer(files[name][1024:], dtype).tolist() for name in sorted(files)]
    for name, ids in zip(sorted(files), shards, strict=True):
        assert struct.unpack("<256i", files[name][:1024]) == (magic, version, len(ids), *[0] * 253)
    assert joined(shards) == expected
    assert max(map(len, shards)) <= min(500, min(map(len, shards)) + 1)


def test_nanogpt_gets_headerless_files_and_a_summary(tokens, out, capsys):
    arguments = ["--tokens", str(tokens), "--to", "nanogpt", "--out", str(out), "--val-fraction", "0.1"]
    assert COMMANDS["export"](arguments) == 0
    assert sorted(contents(out)) == ["meta.pkl", "train.bin", "val.bin"]
    assert pickle.loads(contents(out)["meta.pkl"]) == {"vocab_size": 1000}
    assert sorted(read_ids(out, "nanogpt") + read_ids(out, "nanogpt", "val")) == sorted(joined(ENDED))
    summary = " ".join(capsys.readouterr().out.split())
    val = read_ids(out, "nanogpt", "val")
    assert f"val documents {val.count(EOS)} val tokens {len(val)} empty, left out 4" in summary


@pytest.mark.parametrize("to", STACKS)
@pytest.mark.parametrize(("bos", "eos"), [(None, EOS), (EOS, None), (EOS, EOS), (BOS, EOS)])
def test_the_delimiter_stands_where_the_reader_expects_it(tmp_path, out, to, bos, eos):
    done = export_tokens(make_folder(tmp_path / "tokens", PARTS, eos=eos, bos=bos), to, out)
    before, after = ([BOS], [EOS]) if bos == BOS else ([EOS], []) if to == "llmc" else ([], [EOS])
    expected = [[*before, *document, *after] for document in DOCUMENTS]
    assert read_ids(out, to) == joined(expected)
    assert done["train tokens"] == len(joined(expected))
    if to == "datatrove":
        assert read_datatrove(out / "train.ds") == expected


@pytest.mark.parametrize(
    ("to", "bos", "eos", "before", "after"),
    [
        ("datatrove", [BOS, 997], EOS, [BOS, 997], [EOS]),
        ("megatron", [BOS, 997], None, [], [BOS, 997]),
        ("llmc", None, [997, EOS], [997, EOS], []),
        ("nanogpt", [EOS, 997], EOS, [997], [EOS]),
    ],
)
def test_a_delimiter_of_several_ids_moves_as_one(tmp_path, out, to, bos, eos, before, after):
    export_tokens(make_folder(tmp_path / "tokens", PARTS, eos=eos, bos=bos), to, out)
    assert read_ids(out, to) == joined([*before, *document, *after] for document in DOCUMENTS)


def test_no_document_changes_side_when_others_come(tokens, tmp_path):
    def sides(folders, out):
        export_tokens(folders, "datatrove", out, val_fraction=0.2)
        return [{*map(tuple, read_datatrove(out / f"{name}/{name}.ds"))} for name in ("train", "val")]

    more = make_folder(tmp_path / "more", [[[900, id] for id in range(37)], DOCUMENTS[::-3]], eos=EOS)
    (train, val), (new_train, new_val) = sides(tokens, tmp_path / "a"), sides([more, tokens], tmp_path / "b")
    assert train < new_train and val < new_val and not new_train & new_val


def test_with_no_delimiter_stacks_that_need_one_refuse_and_the_others_warn(tmp_path, out, caplog):
    tokens = make_folder(tmp_path / "tokens", PARTS)
    for to in "datatrove", "llmc":
        with pytest.raises(BpeError, match="Encode again with --eos"):
            export_tokens(tokens, to, out)
    export_tokens(tokens, "megatron", out)
    assert read_ids(out, "megatron") == joined(DOCUMENTS)
    assert "no token between its documents" in caplog.text


def test_the_same_whole_documents_are_held_out_with_any_seed(tokens, out):
    runs = []
    for seed in None, 0, 1:
        export_tokens(tokens, "datatrove", out, val_fraction=0.25, shuffle=seed, overwrite=True)
        runs.append((read_datatrove(out / "train/train.ds"), read_datatrove(out / "val/val.ds")))
    train, val = runs[0]
    assert 15 < len(val) < 35 and sorted(train + val) == ENDED
    assert all((sorted(run[0]), sorted(run[1])) == (train, val) for run in runs)
    assert runs[0] != runs[1] != runs[2] != runs[0]


@pytest.mark.parametrize("to", STACKS)
def test_the_result_ignores_sharding_stored_dtype_and_memory(tokens, tmp_path, monkeypatch, to):
    export_tokens(tokens, to, tmp_path / "a", val_fraction=0.3, shuffle=7)
    monkeypatch.setattr(stream, "BLOCK_TOKENS", 1 << 20)
    monkeypatch.setattr(export_job, "Shuffle", Shuffle)
    other = make_folder(tmp_path / "other", [DOCUMENTS], "uint16", EOS)
    export_tokens(other, to, tmp_path / "b", val_fraction=0.3, shuffle=7)
    assert contents(tmp_path / "a") == contents(tmp_path / "b")


@pytest.mark.parametrize(
    ("folder", "options", "message"),
    [
        ({"vocab_size": 65537}, {"to": "nanogpt"}, "vocabulary of 65,537 tokens"),
        ({"parts": [[[]], []]}, {}, "holds no tokens"),
        ({"parts": [[[1], []]]}, {"val_fraction": 0.5}, "has one document"),
        ({}, {"val_fraction": 1e-9}, "holds out none of the 100"),
        ({}, {"val_fraction": 0.999999}, "holds out all of the 100"),
        ({}, {"to": "numpy"}, "Pick one of megatron"),
        ({}, {"out": "ftp://127.0.0.1/out"}, "is a URI"),
        ({}, {"out": "tokens/"}, "the token folder itself"),
        ({}, {"out": "tokens/manifest.json"}, "Cannot write"),
        *(({}, {"val_fraction": value}, "val.fraction. is") for value in (1, -0.1, float("nan"), "0.1")),
        *(({}, {"shuffle": value}, "shuffle. is") for value in (-1, 2**64, False, 1.5)),
        ({}, {"tokenizer_name": "a|b"}, "tokenizer.name. is"),
        ({}, {"seed": 1}, "no option 'seed'"),
    ],
)
def test_what_cannot_work_is_refused_before_any_output(tmp_path, monkeypatch, folder, options, message):
    monkeypatch.chdir(tmp_path)
    make_folder(tmp_path / "tokens", **{"parts": PARTS, "eos": EOS, **folder})
    with pytest.raises(BpeError, match=message):
        export_tokens("tokens", **{"to": "megatron", "out": "out", **options})
    assert [path.name for path in tmp_path.iterdir()] == ["tokens"]


def test_only_overwrite_replaces_another_export_and_other_files_stay(tokens, out):
    export_tokens(tokens, "datatrove", out, val_fraction=0.1)
    foreign = {"notes.txt": b"a", "val/other.ds": b"b", "tokens_train_000099.bin": b"c"}
    for name, content in foreign.items():
        (out / name).write_bytes(content)
    before = contents(out)
    export_tokens(tokens, "datatrove", out, val_fraction=0.1)
    with pytest.raises(BpeError, match="--overwrite"):
        export_tokens(tokens, "datatrove", out, val_fraction=0.1, shuffle=0)
    assert contents(out) == before
    export_tokens(tokens, "nanogpt", out, overwrite=True)
    ours = {"train.bin": np.array(joined(ENDED), "<u2").tobytes(), "meta.pkl": ANY}
    assert contents(out) == foreign | ours
    assert not (out / "train").exists()


def test_a_file_of_ours_by_name_alone_is_never_replaced(tokens, out):
    out.mkdir()
    (out / "train.bin").write_bytes(b"theirs")
    with pytest.raises(BpeError, match="is not from an earlier export"):
        export_tokens(tokens, "nanogpt", out, overwrite=True)
    assert contents(out) == {"train.bin": b"theirs"}


@pytest.mark.parametrize("files", [None, [3], ["../tokens/manifest.json"], ["notes.txt"]])
def test_a_damaged_export_manifest_deletes_nothing(tokens, out, files):
    export_tokens(tokens, "nanogpt", out)
    manifest = json.loads((out / "export.json").read_text())
    write_sealed(out / "export.json", {**manifest, "files": files})
    with pytest.raises(BpeError, match=r"export\.json is damaged"):
        export_tokens(tokens, "megatron", out, overwrite=True)
    assert sorted(contents(out)) == ["meta.pkl", "train.bin"]


def test_damaged_tokens_are_not_exported_and_the_old_export_stays(tokens, out):
    export_tokens(tokens, "megatron", out)
    before = contents(out)
    overwrite(max(tokens.glob("*.bin")), 40, b"\1\1")
    with pytest.raises(BpeError, match="checksum"):
        export_tokens(tokens, "llmc", out, shuffle=3, overwrite=True)
    assert contents(out) == before


def test_an_export_that_stops_between_renames_mixes_nothing_and_runs_again(
    tokens, out, tmp_path, monkeypatch
):
    export_tokens(tokens, "megatron", tmp_path / "expected", shuffle=1)
    export_tokens(tokens, "megatron", out, val_fraction=0.5)
    replace = Path.replace

    def fill_disk(path, target):
        if target.suffix == ".idx":
            raise OSError(errno.ENOSPC, "")
        return replace(path, target)

    with monkeypatch.context() as patch, pytest.raises(BpeError, match="disk or a quota is full"):
        patch.setattr(Path, "replace", fill_disk)
        export_tokens(tokens, "megatron", out, shuffle=1, overwrite=True)
    visible = {name: content for name, content in contents(out).items() if not name.startswith(".")}
    assert visible.items() < contents(tmp_path / "expected").items()
    export_tokens(tokens, "megatron", out, shuffle=1)
    assert contents(out) == contents(tmp_path / "expected")


@pytest.mark.parametrize(
    ("to", "vocab_size", "name", "advice"),
    [
        ("nanogpt", 50_305, None, None),
        ("llmc", 50_257, None, None),
        ("llmc", 65_536, None, "vocab_size to 65536"),
        ("llmc", 65_537, None, "train_llama3.py"),
        ("datatrove", 1000, "a/b", None),
        ("datatrove", 1000, None, "with --tokenizer-name"),
        ("megatron", 1000, "a/b", "--tokenizer-name has no effect"),
    ],
)
def test_a_warning_says_what_else_the_stack_needs(tmp_path, out, caplog, to, vocab_size, name, advice):
    tokens = make_folder(tmp_path / "tokens", PARTS, eos=EOS, vocab_size=vocab_size)
    export_tokens(tokens, to, out, val_fraction=0.1, tokenizer_name=name)
    assert [advice in message for message in caplog.messages] == [True] if advice else not caplog.messages


@pytest.mark.parametrize("to", STACKS)
def test_several_folders_export_as_one_that_holds_them_all(tokens, tmp_path, to):
    halves = [
        make_folder(tmp_path / "a", PARTS[:2], "uint16", EOS),
        make_folder(tmp_path / "b", PARTS[2:], eos=EOS),
    ]
    for name, folders in ("one", tokens), ("two", halves):
        export_tokens(folders, to, tmp_path / name, val_fraction=0.1, shuffle=3)
    flags = ["--to", to, "--val-fraction", "0.1", "--shuffle", "3", "--out", str(tmp_path / "command")]
    assert COMMANDS["export"](["--tokens", *map(str, halves), *flags]) == 0
    assert contents(tmp_path / "one") == contents(tmp_path / "two") == contents(tmp_path / "command")


def test_folders_that_do_not_belong_together_are_refused(tokens, out, tmp_path):
    other = make_folder(tmp_path / "other", PARTS, bos=BOS)
    with pytest.raises(BpeError, match="same --bos and --eos"):
        export_tokens([tokens, other], "megatron", out)
    edit_manifest(other, lambda manifest: manifest.update(tokenizer="another"))
    with pytest.raises(BpeError, match="different tokenizers"):
        export_tokens([tokens, other], "megatron", out)


@pytest.mark.parametrize("to", STACKS)
def test_a_loss_mask_is_dropped_only_on_request(out, tmp_path, to):
    chats = make_folder(tmp_path / "chats", PARTS, learned=lambda ids: ids % 3 == 0)
    with pytest.raises(BpeError, match="--drop-mask"):
        export_tokens(chats, to, out)
    assert not out.exists()
    assert export_tokens(chats, to, out, drop_mask=True)["loss mask"] == "left out"
    assert read_ids(out, to) == joined(DOCUMENTS)
