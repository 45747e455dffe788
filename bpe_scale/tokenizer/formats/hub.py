"""hf://owner/name: a model's tokenizer files, through huggingface_hub and its cache."""

import logging
import re
from contextlib import suppress
from pathlib import Path

from bpe_scale.errors import BpeError
from bpe_scale.forks import no_fork
from bpe_scale.tokenizer.formats import chat_templates, makers, tekken
from bpe_scale.tokenizer.formats.config import CONFIG, LEGACY, MODEL_CONFIG
from bpe_scale.tokenizer.formats.hf import TOKENIZER

ADDRESS = re.compile(r"hf:/+(.*?)(?:@(.+?))?/*", re.DOTALL)  # a Path keeps one of the two slashes
_CHOICES = (
    (TOKENIZER,),
    ("vocab.json", "merges.txt"),
    ("vocab.txt",),
    ("tokenizer.model",),
    (tekken.NAME,),
    (makers.KIMI_FILE,),
)
_COMPANIONS = (CONFIG, *LEGACY, MODEL_CONFIG, chat_templates.DEFAULT)


def download(repository: str, revision: str | None) -> Path:
    """The cached file that `load_model` reads; those that go with it are beside it."""
    try:
        with no_fork():
            from huggingface_hub import hf_hub_download
            from huggingface_hub.errors import EntryNotFoundError
    except ImportError:
        raise BpeError("hf:// needs huggingface_hub. Install it: pip install huggingface_hub") from None

    cause = "it has no tokenizer.json, and no other tokenizer file that bpe_scale reads"
    try:
        for names in _CHOICES:
            try:
                paths = [Path(hf_hub_download(repository, name, revision=revision)) for name in names]
            except EntryNotFoundError as error:
                if isinstance(error, FileNotFoundError):  # offline, so a later choice may be the wrong one
                    raise
                continue
            for name in _COMPANIONS:
                with suppress(EntryNotFoundError):
                    hf_hub_download(repository, name, revision=revision)
            if paths[0].with_name(chat_templates.DEFAULT).exists():
                _download_named_templates(repository, revision)
            return paths[0]
    except Exception as error:  # the library raises its HTTP client's errors too, whichever client that is
        cause = str(error).strip().partition("\n")[0].rstrip(".")
    raise BpeError(
        f"Cannot get hf://{repository}: {cause}. Check the name and the connection, set HF_TOKEN for a "
        "gated model, or give a local file."
    )


def _download_named_templates(repository: str, revision: str | None) -> None:
    """Their names take a listing, which a mirror may refuse. The ids do not depend on them."""
    with no_fork():
        from huggingface_hub import constants, hf_hub_download, list_repo_files

    try:
        for name in [] if constants.HF_HUB_OFFLINE else list_repo_files(repository, revision=revision):
            if Path(name).match(chat_templates.NAMED):
                hf_hub_download(repository, name, revision=revision)
    except Exception as error:
        logging.getLogger(__name__).warning(
            "Cannot list hf://%s (%s), so it may have further chat templates that are left out.",
            *(repository, type(error).__name__),
        )
