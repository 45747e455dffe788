"""Fixtures that several test folders share."""

import gc
import logging
import os
from importlib import metadata
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, settings

from tests.plugin import REFUSED, outside_path

ROOT = Path(__file__).parent.parent
LONGER = 20  # times as many examples under --hypothesis-profile long

os.environ["TIKTOKEN_CACHE_DIR"] = ""  # it would serve stale copies of local files
os.environ["TOKENIZERS_PARALLELISM"] = "false"
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each command that a test starts compiles the package
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    phases=[Phase.explicit, Phase.generate],  # shrinking a failed job can take many minutes
    suppress_health_check=list(HealthCheck),
)
settings.register_profile(
    "long",
    derandomize=False,
    deadline=None,
    database=None,
    print_blob=True,
    suppress_health_check=list(HealthCheck),
    max_examples=100 * LONGER,
)
settings.load_profile("seeded")


def pytest_configure(config):
    """A test's own `max_examples` would override the long profile's, so there it is multiplied too."""
    if config.getoption("--hypothesis-profile") == "long":
        plain = settings.__init__

        def longer(self, *parent, **options):
            if "max_examples" in options:
                options["max_examples"] *= LONGER
            plain(self, *parent, **options)

        settings.__init__ = longer


def pytest_collection_finish():
    """The peers' modules are millions of objects, which every full garbage collection would walk."""
    gc.freeze()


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
            cause = REFUSED if is_refusal(error) else "cannot download"
            pytest.skip(f"{cause} {name} of {repository}: {error}")

    return fetch


@pytest.fixture(scope="session")
def mistral_file():
    """mistral_file("tokenizer.model.v1") is the path of that file in Mistral's own package."""
    return lambda name: Path(
        metadata.distribution("mistral_common").locate_file(f"mistral_common/data/{name}")
    )


def is_refusal(error):
    """Whether the hub answered no, as opposed to failing or being out of reach."""
    status = getattr(getattr(error, "response", None), "status_code", None)
    return status in (401, 403, 404) or (error.__cause__ is not None and is_refusal(error.__cause__))


@pytest.fixture
def outside_file(request):
    """A file of other people's data, which we do not ship. Mark the test `outside(name, ...)`."""

    def find(name):
        assert any(name in mark.args for mark in request.node.iter_markers("outside")), "the mark is missing"
        return outside_path(name)

    return find
