"""Any .model file that character BPE cannot run, on the `sentencepiece` library.

That library never looks for control pieces in text, and decodes them to nothing. So our splitter finds the
special tokens, and the library encodes each stretch of text between them.
"""

from dataclasses import dataclass
from typing import Any

from bpe_scale.encoding.families.tokenizers_backend import (
    HELD_PER_FILE_BYTE,
    TokenizersBackend,
    calling,
    unmatchable,
)
from bpe_scale.encoding.offsets import sections
from bpe_scale.forks import imported, lazy, no_fork
from bpe_scale.model.model import Model, Spans
from bpe_scale.model.rules import AddedToken, Rules
from bpe_scale.splitting.chunks import ORDINARY, Chunks

NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE = range(1, 7)  # the types of piece
_IF_MISSING = (
    "A SentencePiece model needs the extra `sentencepiece`. Install it: pip install sentencepiece protobuf"
)


def sentencepiece_library() -> Any:
    """The package, with its protobuf classes."""
    for classes in ("sentencepiece_model_pb2", "sentencepiece_pb2"):
        imported(f"sentencepiece.{classes}", _IF_MISSING)
    return imported("sentencepiece", _IF_MISSING)


@dataclass(frozen=True)
class SentencePiece(TokenizersBackend):
    """Its `content` is the .model file."""

    kind = library = "sentencepiece"
    name = "run by the sentencepiece library"
    ours: tuple[AddedToken, ...]  # what our splitter finds: special tokens, and those that a config adds

    def pipeline(self) -> "SentencePiece":
        _ = self.tokenizer  # loaded now, so that forked workers share it
        return self

    @lazy
    def tokenizer(self) -> Any:
        """The special pieces are renamed, so that no text matches them. `decode` passes their text on."""
        package = sentencepiece_library()
        with calling("The sentencepiece library cannot load the file"), no_fork():
            proto = package.sentencepiece_model_pb2.ModelProto.FromString(self.content)
            for piece in (proto.pieces[id] for id in self._special if id < len(proto.pieces)):
                if piece.type in (CONTROL, USER_DEFINED) or (piece.type == NORMAL and len(piece.piece) > 1):
                    piece.piece = unmatchable()
            return package.SentencePieceProcessor(model_proto=proto.SerializeToString(), num_threads=1)

    def encode(self, document: bytes, parse_special: bool) -> list[int]:
        processor = self.tokenizer
        with calling("The sentencepiece library cannot encode with this model"):
            ids: list[int] = processor.encode(document)
        return ids

    def decode(self, ids: list[int], skip_special: bool) -> bytes:
        processor, texts = self.tokenizer, self._texts
        kept = [id for id in ids if id not in self._special] if skip_special else ids
        with calling("The sentencepiece library cannot decode with this model"):
            pieces = [texts.get(id) or processor.id_to_piece(id) for id in kept]
            return str(processor.decode(pieces)).encode() if pieces else b""

    def spans(self, model: Model, ids: list[int], chunks: Chunks, parse_special: bool) -> Spans:
        parse = sentencepiece_library().sentencepiece_pb2.SentencePieceText.FromString
        spans = []
        for start, end, token in sections(chunks):
            if token == ORDINARY:
                found = self.tokenizer.encode(chunks.text[start:end].tobytes(), out_type="serialized_proto")
                spans += [(start + piece.begin, start + piece.end) for piece in parse(found).pieces]
            else:
                spans.append((start, end))
        return spans

    def splitting(self, model: Model) -> Rules:
        return Rules(added=self.ours)

    def held_bytes(self, model: Model) -> int:
        return HELD_PER_FILE_BYTE * len(self.content)

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "SentencePiece":
        return cls(state["content"], state["lacking"], tuple(AddedToken(**token) for token in state["ours"]))

    @lazy
    def _texts(self) -> dict[int, str]:
        return {token.id: token.text for token in self.ours}

    @lazy
    def _special(self) -> set[int]:
        return {token.id for token in self.ours if token.special}
