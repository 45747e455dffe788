"""The page, as an HTML parser reads it."""

import math
from html.parser import HTMLParser
from xml.etree.ElementTree import TreeBuilder

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from bpe_scale import BpeError, Tokenizer, evaluate_tokenizers, train_tokenizer
from bpe_scale.corpus import tasks
from bpe_scale.encoding.families.byte_bpe import model_from_pairs
from bpe_scale.evaluation.page import linear_axis, log_axis
from bpe_scale.evaluation.report import token_text
from bpe_scale.evaluation.samples import character_spans

MARKUP = "</script><b>\"'&amp;</style><img src=x>"
BYTES = Tokenizer(model_from_pairs([], ()))


class Parser(HTMLParser):
    def __init__(self):
        super().__init__()
        self.tree = TreeBuilder()
        self.handle_data, self.handle_endtag = self.tree.data, self.tree.end

    def handle_starttag(self, tag, attributes):
        self.tree.start(tag, dict(attributes))
        if tag == "meta":
            self.tree.end(tag)


@pytest.fixture
def page_of(tmp_path):
    def write(tokenizer, by=None, **columns):
        pq.write_table(pa.table(columns), tmp_path / "corpus.parquet", row_group_size=2)
        page = tmp_path / "new" / "page.html"
        evaluate_tokenizers(tmp_path / "corpus.parquet", tokenizer, by, page, workers=1)
        parser = Parser()
        parser.feed(page.read_text("utf-8"))
        return parser.tree.close()

    return write


def having(page, name):
    return [element for element in page.iter() if name in element.get("class", "").split()]


def texts(elements):
    return ["".join(element.itertext()) for element in elements]


def test_markup_in_a_sample_a_token_or_any_name_stays_text(page_of, tmp_path):
    folder = tmp_path / ("long" * 24 + '<b>"')
    train_tokenizer(texts=[MARKUP] * 2, vocab_size=400, pattern="none").save(folder)
    page = page_of([folder, BYTES], MARKUP, text=[MARKUP], **{MARKUP: [MARKUP]})
    assert not {"b", "script", "img", "link"} & {element.tag for element in page.iter()}
    assert not {"src", "href"} & {name for element in page.iter() for name in element.attrib}
    assert texts(having(page, "sample")) == [MARKUP, MARKUP]
    assert having(page, "sample")[0][0].get("title") == f'"{MARKUP}"'
    assert {*texts(having(page, "name"))} == {MARKUP, "…" + str(folder)[-95:], "tokenizer 2", "(all)"}
    assert str(folder) in {name.get("title") for name in having(page, "name")}
    assert MARKUP.replace(" ", "␣") in texts(page.iter("code"))
    assert f"Compression by {MARKUP}" in texts(page.iter("h2"))


def test_controls_and_invalid_bytes_in_a_sample_are_spelled_out(page_of):
    page = page_of(BYTES, text=[b"a\0\r\n\t\xff" + "\u202e\x85👩\u200d🍳".encode()])
    assert texts(having(page, "sample")) == ["a\\x00\\r\n\t\\xff\\u202e\\u0085👩\u200d🍳"]


def test_tokens_that_differ_never_look_alike():
    tokens = [b"\n", b"\\n", b"\x85", b"\\x85", "\x85".encode(), "é".encode(), "é".encode()[:1]]
    assert [*map(token_text, tokens)] == [r"\n", r"\\n", r"\x85", r"\\x85", r"\u0085", "é", r"\xc3"]


def test_a_character_that_tokens_share_is_whole_and_has_all_their_colours(page_of):
    tokens = [b"a\xe4", b"\xb8", b"\xad\xe6\x96\x87b", b"\xc3"]
    assert [(text, [*owners]) for text, owners in character_spans(tokens)] == [
        ("a", [0]),
        ("中", [0, 1, 2]),
        ("文b", [2]),
        ("\udcc3", [3]),
    ]
    [[plain, shared]] = having(page_of(BYTES, text=["a中"]), "sample")
    assert (plain.get("class"), shared.text) == ("t0", "中")
    assert "var(--t1) 0 33%,var(--t2) 0 66%,var(--t3) 0 100%" in shared.get("style")


def test_samples_are_the_first_documents_with_words_whichever_task_has_them(page_of, monkeypatch):
    monkeypatch.setattr(tasks, "TASK_BYTES", 1)
    text = ["", "b1", " ", None, "b2", "b3", "b4", "seven " * 100, "中" * 500, " "]
    page = page_of(BYTES, "kind", text=text, kind=[*"abbbbbbaac"])
    assert texts(having(page, "sample")) == [("seven " * 40).strip(), "中" * 240, "b1", "b2", "b3"]
    assert len(having(page, "cut")) == 2


def test_bars_have_their_figures_lengths_and_an_outlier_is_broken(page_of):
    doubling = Tokenizer(model_from_pairs([(97, 97), (256, 256), (257, 257), (258, 258)], ()))
    page = page_of([BYTES, doubling], "kind", text=["a" * 16, "aa", "b"], kind=[*"xyz"])
    bars = [
        (bar.get("width"), label.text)
        for svg in having(page, "bars")[1:]
        for bar, label in (svg[:2], svg[2:])
    ]
    assert bars == [("41.0%", "1.00"), ("82.0%", "2.00"), ("41.0%", "1.00"), ("41.0%", "1.00")]
    assert [len(having(svg, "gap")) for svg in having(page, "bars")] == [1, 0, 0]


def test_of_many_groups_the_largest_are_charted_and_all_are_listed(page_of):
    page = page_of(BYTES, "size", text=["x" * size for size in range(50)], size=[*range(50)])
    assert texts(having(having(page, "groups")[0], "name")) == [str(size) for size in range(49, 9, -1)]
    assert len(having(page, "all")[0].findall(".//tbody/tr")) == 50
    assert len(having(page, "sample")) == 16


@pytest.mark.parametrize("text", ["a", " ", "\n" * 1000])
def test_the_smallest_corpus_has_charts_with_every_point_inside(page_of, text):
    charts = having(page_of(BYTES, text=[text]), "lines")
    points = [point.split(",") for svg in charts for point in svg.find("polyline").get("points").split()]
    assert len(charts) == 2 and all(0 < float(x) < 520 and 0 < float(y) < 300 for x, y in points)


def test_text_that_gives_no_token_has_no_bar_and_a_corpus_of_it_is_refused(page_of, tmp_path):
    from tokenizers import BertWordPieceTokenizer

    BertWordPieceTokenizer({"[UNK]": 0, "[CLS]": 1, "[SEP]": 2, "a": 3}).save(
        str(bert := tmp_path / "a.json")
    )
    page = page_of([BYTES, bert], "kind", text=["a", " "], kind=[*"xy"])
    assert texts(having(having(page, "groups")[0], "name")) == ["x"]
    with pytest.raises(BpeError, match="makes no token of this corpus"):
        page_of([BYTES, bert], text=[" "])


def test_axes_have_round_ticks_in_their_true_places():
    assert [*linear_axis("", 4.3).ticks.values()] == ["0", "1", "2", "3", "4", "5"]
    assert [*linear_axis("", 1.0).ticks.values()] == ["0", "0.2", "0.4", "0.6", "0.8", "1"]
    assert [*log_axis("", 257, 4000, 2).ticks.values()] == ["256", "512", "1k", "2k", "4k"]
    axis = log_axis("", 1, 2e6, 10)
    assert [*axis.ticks.values()] == ["1", "10", "100", "1k", "10k", "100k", "1M"]
    assert axis.share(1) == 0 and math.isclose(axis.share(1e6), 2 * axis.share(1e3)) and axis.share(2e6) < 1


def test_only_our_own_page_is_replaced_without_overwrite(tmp_path):
    (corpus := tmp_path / "a.txt").write_text("one")
    (page := tmp_path / "page.html").write_text("<!doctype html><p>mine")
    with pytest.raises(BpeError, match="not a page that evaluate wrote"):
        evaluate_tokenizers(corpus, BYTES, html=page)
    assert page.read_text().endswith("mine")
    evaluate_tokenizers(corpus, BYTES, html=page, overwrite=True)
    corpus.write_text("one two")
    evaluate_tokenizers(corpus, BYTES, html=page)
    assert "1 document · 7 bytes · 2 words" in page.read_text("utf-8")


@pytest.mark.parametrize(
    ("name", "tokenizers", "message"),
    [(".", 1, "is a folder"), ("a.txt/page.html", 1, "Cannot write"), ("page.html", 11, "at most 10")],
)
def test_a_page_that_cannot_be_written_is_refused_before_the_corpus_is_read(
    tmp_path, name, tokenizers, message
):
    (tmp_path / "a.txt").write_bytes(b"not UTF-8: \xff")
    with pytest.raises(BpeError, match=message):
        evaluate_tokenizers(tmp_path / "a.txt", [BYTES] * tokenizers, html=tmp_path / name)
