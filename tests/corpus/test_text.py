import random
from codecs import BOM_UTF8

import pytest

from bpe_scale import BpeError
from bpe_scale.corpus.tasks import plan_tasks
from bpe_scale.corpus.text import CHUNK_EDGES
from bpe_scale.errors import DocumentTooLarge
from bpe_scale.settings import Reading
from bpe_scale.splitting.patterns import NAMED
from tests import reference
from tests.corpus.corpora import make_documents, read, read_batches, save, shrink, utf8

TEXT = "Café déjà vu\r\n\r\nnaïve — “quoted”\n\n\nend\r"


def test_a_file_is_one_document_line_ends_and_all(tmp_path):
    for name, content in ("a.txt", TEXT.encode()), ("b.TXT", b""), ("c.Txt.GZ", BOM_UTF8 + TEXT.encode()):
        save(tmp_path / name, content)
    assert read(tmp_path) == utf8([TEXT, "", TEXT])


@pytest.mark.parametrize("name", ["a.txt", "a.txt.zst"])
@pytest.mark.parametrize("separator", [None, "\0", "xx", "xyx", "xyxy", "渡x"])
def test_wherever_tasks_and_blocks_end_the_documents_are_those_of_one_scan(
    tmp_path, monkeypatch, name, separator
):
    rng = random.Random(separator or "")
    pieces = ["x", "y", "渡", "\n", "\r", "\r\n", "a" * 70, separator or "\v\x85\u2028"]
    for _ in range(25):
        shrink(monkeypatch, rng.choice([3, 11, 200]), rng.choice([4, 16, 300]))
        content = ("a" + "".join(rng.choices(pieces, [9, 5, 2, 2, 2, 2, 0.3, 4], k=60))).encode()
        path = save(tmp_path / name, rng.choice([b"", BOM_UTF8]) + content)
        expected = content.split(separator.encode()) if separator else [*content.splitlines(), b""]
        expected = expected if expected[-1] else expected[:-1]
        assert read(path, document_separator=separator, lines=not separator) == expected


def test_a_large_plain_file_is_shared_among_tasks(tmp_path, monkeypatch):
    shrink(monkeypatch)
    for name, count in ("a.txt", 8), ("a.txt.gz", 1):
        assert len(plan_tasks(save(tmp_path / name, b"one\n" * 2000), Reading(lines=True)).tasks) == count


@pytest.mark.parametrize("name", [name for name in NAMED if NAMED[name]])
def test_a_cut_at_any_edge_changes_no_chunk(name):
    rng, cuts = random.Random(name), 0
    letters = [*"aAsдあ渡배é1./'!\u0301\u3000\u00a0\u2003\x1c\x85\t\r", " ", " ", " ", "\n", "\n", "\n"]
    for _ in range(1500):
        text = "".join(rng.choices(letters, k=10))
        for edge in CHUNK_EDGES.regex.finditer(content := text.encode(), 1):
            sides = content[: edge.end()].decode(), content[edge.end() :].decode()
            chunks = [chunk for side in sides for chunk in reference.split(NAMED[name][0], side)]
            assert chunks == reference.split(NAMED[name][0], text), sides
            cuts += 1
    assert cuts > 1000


@pytest.mark.parametrize("name", ["a.txt", "a.txt.gz"])
def test_one_large_document_can_come_in_pieces(tmp_path, monkeypatch, name):
    shrink(monkeypatch)
    content = "".join(make_documents(100)).encode()
    path = save(tmp_path / name, BOM_UTF8 + content)
    batches = read_batches(path, limit=1000, divisible=True)
    assert b"".join(batch.data.tobytes() for batch in batches) == content
    assert sum(len(batch.offsets) - 1 - batch.continued for batch in batches) == 1
    with pytest.raises(DocumentTooLarge, match=f"{name}, line 1.*--lines or --document-separator"):
        read(path, limit=1000)


@pytest.mark.parametrize("size", [101, 5000])
def test_too_long_a_line_is_named(tmp_path, monkeypatch, size):
    shrink(monkeypatch)
    path = save(tmp_path / "a.txt", b"a\nb\n" + b"c" * size + b"\nd\n")
    with pytest.raises(DocumentTooLarge, match=r"a.txt, line 3.*100 bytes.*--memory"):
        read(path, limit=100, lines=True)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "utf-32", "cp1252", "utf-8-sig", "gb18030"])
def test_another_encoding_is_read_when_named(tmp_path, monkeypatch, encoding):
    shrink(monkeypatch, 10, 8)
    path = save(tmp_path / "a.txt", TEXT.encode(encoding))
    assert read(path, encoding=encoding) == utf8([TEXT])
    assert read(path, encoding=encoding, lines=True) == TEXT.encode().splitlines()


@pytest.mark.parametrize("options", [{}, {"lines": True}, {"divisible": True}])
@pytest.mark.parametrize(
    ("encoding", "line"),
    [("latin-1", 3), ("utf-16", 1), ("utf-16-le", 1), ("utf-16-be", 1), ("utf-32-le", 1)],
)
def test_another_encoding_is_never_guessed(tmp_path, options, encoding, line):
    text = "plain\r\nwords\rcafé\n" if line == 3 else "plain words\n"
    with pytest.raises(BpeError, match=f"a.txt, line {line}.*--encoding"):
        read(save(tmp_path / "a.txt", text.encode(encoding)), **options)


def test_what_the_named_encoding_lacks_is_found_by_line_and_can_be_skipped(tmp_path):
    path = save(tmp_path / "a.txt", b"caf\xe9\nx\x81y\nend")
    with pytest.raises(BpeError, match="line 2: the text is not valid cp1252"):
        read(path, encoding="cp1252", lines=True)
    options = {"encoding": "cp1252", "lines": True, "on_bad_record": "skip"}
    assert read(path, **options) == utf8(["café", "", "end"])
    assert sum(batch.skipped for batch in read_batches(path, **options)) == 1


@pytest.mark.parametrize("first", [b"a", b"a" * 50_000], ids=["short", "long"])
@pytest.mark.parametrize(("end", "name"), [("\r\n", "CRLF"), ("\r", "CR")])
def test_a_separator_that_misses_for_its_line_ends_is_refused_with_the_one_that_fits(
    tmp_path, first, end, name
):
    path = save(tmp_path / "a.txt", first + f"{end}{end}b".encode())
    with pytest.raises(BpeError, match=f"a.txt has {name} line ends") as refusal:
        read(path, document_separator="\n\n")
    assert repr(2 * end) in str(refusal.value)
    assert read(path, document_separator=2 * end) == [first, b"b"]


def test_mixed_line_ends_that_hide_a_separator_get_a_warning(tmp_path, caplog):
    path = save(tmp_path / "a.txt", b"a\n\nb\r\n\r\nc")
    assert read(path, document_separator="\n") == [b"a", b"", b"b\r", b"\r", b"c"]
    assert not caplog.text
    assert read(path, document_separator="\n\n") == [b"a", b"b\r\n\r\nc"]
    assert r"a.txt also has '\r\n\r\n'" in caplog.text


def test_spaces_and_control_characters_are_text(tmp_path):
    lines = ["no\u00a0break ", "   ", "", "\x1b[32mgreen\0", "cafe\u0301\ufeff", "a\x0cb\u2028c"]
    assert read(save(tmp_path / "a.txt", "\n".join(lines).encode()), lines=True) == utf8(lines)


def test_a_compressed_file_under_a_plain_name_is_refused(tmp_path):
    path = save(tmp_path / "a.txt.gz", b"words").rename(tmp_path / "a.txt")
    with pytest.raises(BpeError, match=r"a.txt is compressed or binary.*\.gz"):
        read(path, on_bad_record="skip")
