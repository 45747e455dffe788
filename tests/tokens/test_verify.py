import struct

import pytest

from bpe_scale import BpeError, verify_tokens
from bpe_scale.cli.commands import COMMANDS
from bpe_scale.store.files import describe_file
from bpe_scale.tokens.read import stream
from tests.tokens.folders import edit_manifest, make_folder, overwrite


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(stream, "BLOCK_TOKENS", 2)
    monkeypatch.setattr(stream, "BLOCK_DOCUMENTS", 2)
    return make_folder(tmp_path, [[[1, 2], [], [3]], [], [[4, 5, 6]]], "uint16")


def test_a_sound_folder_passes_with_its_totals(folder, capsys):
    assert COMMANDS["verify"](["--tokens", str(folder)]) == 0
    assert capsys.readouterr().out.split() == f"verified {folder} files 6 documents 4 tokens 6".split()


def test_a_changed_bit_anywhere_is_found(folder):
    for path in folder.glob("0*"):
        content = path.read_bytes()
        for place, byte in enumerate(content):
            overwrite(path, place, bytes([byte ^ 1]))
            with pytest.raises(BpeError, match=f"{path.name} is damaged.*\n1 of 6 files"):
                verify_tokens(folder)
            path.write_bytes(content)


def test_every_damaged_file_is_named(folder, capsys):
    missing, cut, changed = (
        min(folder.glob("*.offsets")),
        min(folder.glob("*.bin")),
        max(folder.glob("*.bin")),
    )
    missing.unlink()
    cut.write_bytes(b"")
    overwrite(changed, 0, b"\7")
    assert COMMANDS["verify"](["--tokens", str(folder)]) == 1
    message = capsys.readouterr().err
    assert all(path.name in message for path in (missing, cut, changed))
    assert "3 of 6 files" in message


@pytest.mark.parametrize(
    ("suffix", "content", "fault"),
    [
        (".offsets", struct.pack("<4Q", 1, 2, 2, 3), "does not start at 0"),
        (".offsets", struct.pack("<4Q", 0, 2, 1, 3), "offsets fall"),
        (".offsets", struct.pack("<4Q", 0, 2, 2, 4), "pass the last token"),
        (".offsets", struct.pack("<4Q", 0, 2, 2, 2), "last offset"),
        (".bin", struct.pack("<3H", 1, 2, 1000), "id 1,000 is outside the vocabulary"),
    ],
)
def test_wrong_contents_are_found_even_with_a_right_checksum(folder, suffix, content, fault):
    path = min(folder.glob(f"*{suffix}"))
    path.write_bytes(content)
    edit_manifest(
        folder, lambda manifest: manifest["tasks"][0]["files"].update({suffix: describe_file(path)})
    )
    with pytest.raises(BpeError, match=fault):
        verify_tokens(folder)
