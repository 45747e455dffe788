"""Spelling and laying out all entries at once gives what Python gives for each."""

import dataclasses
import json

import numpy as np
import pytest
import tokenizers
from hypothesis import example, given
from hypothesis import strategies as st

from bpe_scale.encoding.families.byte_bpe import spell
from bpe_scale.formats.folder import MANIFEST, save_folder
from bpe_scale.formats.hf.entries import escaped, laid_out, repeated, spelled, texts_of
from bpe_scale.formats.hf.tokenizer_json import write_tokenizer
from bpe_scale.native.strings import ByteStrings
from bpe_scale.splitting.alphabet import ALPHABET
from bpe_scale.store.files import read_sealed
from tests.formats.samples import trained

pytestmark = pytest.mark.kernels


def quoted(text):
    return json.dumps(text, ensure_ascii=False)


@given(st.lists(st.none() | st.binary(max_size=20) | st.sampled_from([b" a", bytes(range(256))])))
def test_spelling_and_repeats(tokens):
    entries = spelled(tokens, dict(enumerate(ALPHABET)))
    texts = [None if token is None else spell(token) for token in tokens]
    assert texts_of(entries) == texts
    assert repeated(entries) == next((text for text in texts if text and texts.count(text) > 1), None)


@given(st.lists(st.text() | st.text('"\\\n\0$#')))
@example(["".join(map(chr, range(300))), *map(str, range(1001))])
def test_entries_are_quoted_as_by_json(texts):
    entries = escaped(ByteStrings.of([*map(str.encode, texts)]))
    text = laid_out(b'"$": #,', entries, np.arange(len(texts), dtype=np.int32).repeat(2))
    assert bytes(text).decode() == "".join(f"{quoted(text)}: {id}," for id, text in enumerate(texts))


@pytest.mark.parametrize("merges", [0, 80])
def test_a_file_has_a_line_for_each_token_and_merge(merges):
    special = ['<"\\\n\x01 é$#>', "<last>"]
    model = trained(special=special, merges=merges)
    texts = [*map(spell, model.tokens[:-2]), *special]
    vocab = ",".join(f"\n      {quoted(text)}: {id}" for id, text in enumerate(texts))
    pairs = ",".join(f"\n      {quoted([texts[left], texts[right]])}" for left, right, _ in model.merges)
    content = write_tokenizer(model).decode()
    assert content.endswith(f',\n    "vocab": {{{vocab}\n    }},\n    "merges": [{pairs}\n    ]\n  }}\n}}\n')
    assert tokenizers.Tokenizer.from_str(content).get_vocab() == {text: id for id, text in enumerate(texts)}
    flat = dataclasses.replace(model, tokens=ByteStrings.of(model.tokens))
    assert write_tokenizer(flat).decode() == content


def test_the_manifest_is_sealed_as_any_record(tmp_path):
    save_folder(trained(), tmp_path, overwrite=False, facts={"é": [1.5, None, {"a": "\n"}]})
    assert read_sealed(tmp_path / MANIFEST)["counts"] == trained().counts
