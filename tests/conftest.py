"""Fixtures that several test folders share."""

import logging
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, settings

ROOT = Path(__file__).parent.parent

os.environ["TIKTOKEN_CACHE_DIR"] = ""  # it would serve stale copies of local files
os.environ["TOKENIZERS_PARALLELISM"] = "false"
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    phases=[Phase.explicit, Phase.generate],  # shrinking a failed job can take many minutes
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def caplog(caplog):
    """Our records alone. What other libraries log depends on the machine and on the order of the tests."""
    with caplog.filtering(logging.Filter("bpe_scale")):
        yield caplog


@pytest.fixture(scope="session")
def hub_file():
    """hub_file("openai-community/gpt2", "tokenizer.json") is a path. Without the hub, the test skips."""
    from huggingface_hub import hf_hub_download

    def fetch(repository, name):
        try:
            return Path(hf_hub_download(repository, name))
        except Exception as error:
            pytest.skip(f"cannot download {name} of {repository}: {error}")

    return fetch


@pytest.fixture(scope="session")
def outside_file():
    """A file of other people's data, which we do not ship. BPE_SCALE_TEST_DATA names their folder."""

    def find(name):
        path = Path(os.environ.get("BPE_SCALE_TEST_DATA", ROOT.parent / "shared" / "data")) / name
        if not path.exists():
            pytest.skip(f"{name} is not in the folder that BPE_SCALE_TEST_DATA names")
        return path

    return find
