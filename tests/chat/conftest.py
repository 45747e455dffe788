import pytest

from bpe_scale import train_tokenizer
from tests.chat.chats import SPECIAL, TEMPLATE


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chat")
    (folder / "chat.jinja").write_text(TEMPLATE)
    roles = {"special": SPECIAL, "bos": "<s>", "eos": "<|end|>", "chat_template": folder / "chat.jinja"}
    train_tokenizer(
        texts=["the cat sat on the mat"] * 2, out=folder / "model", vocab_size=270, workers=1, **roles
    )
    return folder / "model"
