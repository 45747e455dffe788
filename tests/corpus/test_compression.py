import gzip
import io
import lzma

import pytest

from bpe_scale import BpeError, count_shards
from bpe_scale.corpus.formats import compression
from bpe_scale.corpus.formats.compression import zstd
from tests.corpus.corpora import CODECS, json_lines, make_documents, read, save, utf8

DOCUMENTS = make_documents(60)
LINES = json_lines({"text": text} for text in DOCUMENTS)


def long_window(content, window_log):
    """As `zstd --long` writes from a pipe, where it cannot fit the window to the size."""
    packer = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 20})
    frame = packer.compress(content) + packer.flush()
    return frame[:5] + bytes([window_log - 10 << 3]) + frame[6:]


@pytest.mark.parametrize("input_bytes", [7, 64 << 10])
@pytest.mark.parametrize(("suffix", "pack"), [("gz", gzip.compress), ("xz", lzma.compress)])
def test_zeros_between_and_after_frames_are_padding(tmp_path, monkeypatch, suffix, pack, input_bytes):
    monkeypatch.setattr(compression, "INPUT_BYTES", input_bytes)
    path = tmp_path / f"a.jsonl.{suffix}"
    path.write_bytes(pack(LINES[:999]) + bytes(8) + pack(b"") + pack(LINES[999:]) + bytes(512))
    assert read(path) == utf8(DOCUMENTS)


@pytest.mark.parametrize("suffix", CODECS)
def test_a_zeroed_file_or_a_damaged_later_frame_is_refused(tmp_path, suffix):
    frame = (path := save(tmp_path / f"a.jsonl.{suffix}", LINES)).read_bytes()
    for content in bytes(512), frame + b"?" + frame[1:], frame + bytes(4) + frame[9:]:
        path.write_bytes(content)
        with pytest.raises(BpeError, match=f"{path.name} is damaged"):
            read(path, on_bad_record="skip")


def test_zstd_with_the_longest_window_and_a_skippable_frame_is_read(tmp_path):
    path = tmp_path / "a.jsonl.zst"
    path.write_bytes(b"\x50\x2a\x4d\x18\4\0\0\0size" + long_window(LINES, 31))
    assert read(path) == utf8(DOCUMENTS)


@pytest.mark.parametrize("codec", ["zstd", "xz"])
def test_the_window_is_reported_once_a_frame_fills_the_usual_one(codec):
    def windows(size):
        if codec == "zstd":
            frame = long_window(bytes(size), 25)
        else:
            frame = lzma.compress(
                bytes(size), filters=[{"id": lzma.FILTER_LZMA2, "preset": 0, "dict_size": 1 << 25}]
            )
        found = []
        assert (
            sum(map(len, compression.decompressed(io.BytesIO(frame).read, codec, 1 << 19, found.append)))
            == size
        )
        return found

    assert (windows(1 << 20), windows(9 << 20)) == ([], [1 << 25])


def test_a_window_over_the_budget_is_named_as_that(tmp_path):
    path = tmp_path / "a.txt.zst"
    path.write_bytes(long_window((b"word " * 200 + b"\n") * 9000, 31))
    with pytest.raises(BpeError, match=r"a.txt.zst needs .* its zstd window of 2048M"):
        count_shards(path, tmp_path / "out", lines=True, memory="400M", workers=1)
    assert count_shards(path, tmp_path / "out", lines=True, memory="3G", workers=1)["documents"] == 9000
