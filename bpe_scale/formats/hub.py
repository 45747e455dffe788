"""hf://owner/name: a model's tokenizer files, through huggingface_hub and its cache.

A file that is left out can change the ids, so one counts as absent only if the hub has answered 404 for it.
"""

import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from bpe_scale.errors import BpeError
from bpe_scale.forks import imported, no_fork
from bpe_scale.formats.transformers import config
from bpe_scale.store.files import read_json

ADDRESS = re.compile(r"hf:/+(.*?)(?:@(.+?))?/*", re.DOTALL)  # a Path keeps one of the two slashes
_CHOICES = ("tokenizer.json", "vocab.json", "vocab.txt", "tokenizer.model", "tekken.json", "tiktoken.model")
_NO_LISTING = (400, 401, 403, 404, 405, 501)  # how a mirror that serves only files answers


def download(repository: str, revision: str | None) -> Path:
    """The cached file that `load_model` reads; those that go with it are beside it."""
    if ":" in repository:  # the part before the @ of hf://user:password@owner/name
        raise BpeError("An hf:// address takes no password. Give hf://owner/name, and set HF_TOKEN.")
    remote = _Repository(repository, revision)
    try:
        main, *others = remote.model_files()
        others += filter(None, remote.companions())
        if any(not path.is_relative_to(main.parent) for path in others):
            raise BpeError("it changed during the download")
        remote.remember_absent()
        return main
    except Exception as error:  # the library raises its HTTP client's errors too, whichever client that is
        cause = str(error).strip().partition("\n")[0].rstrip(".")
    raise BpeError(
        f"Cannot get hf://{repository}: {cause}. Check the name and the connection, set HF_TOKEN for a "
        "gated model, or give a local folder."
    )


class _Repository:
    def __init__(self, name: str, revision: str | None) -> None:
        self._name, self._revision = name, revision
        self._absent: list[str] = []
        missing = "hf:// needs huggingface_hub. Install it: pip install huggingface_hub"
        imported("huggingface_hub.file_download", missing)  # which the package would import on first use
        self._hub = imported("huggingface_hub")

    def model_files(self) -> list[Path]:
        for name in _CHOICES:
            if (main := self._fetch(name)) and name != "vocab.json":
                return [main]
            if main and (merges := self._fetch("merges.txt")):
                return [main, merges]
        raise BpeError("it has no tokenizer.json, and no other tokenizer file that bpe_scale reads")

    def companions(self) -> Iterator[Path | None]:
        """Only those that `read_config` would read, so that a cache which lacks the others is enough."""
        yield (path := self._fetch(config.CONFIG))
        members = read_json(path) if path else {}
        if "added_tokens_decoder" not in members:
            yield from map(self._fetch, config.LEGACY)
        if not members.get("tokenizer_class"):
            yield self._fetch(config.MODEL_CONFIG)
        if template := self._fetch(config.DEFAULT_TEMPLATE):
            yield template
            named = (name for name in self._listed() if Path(name).match(config.NAMED_TEMPLATES))
            yield from map(self._fetch, named)

    def remember_absent(self) -> None:
        """For use offline. The library remembers only the 404s of the hub itself."""
        for mark in map(self._mark, self._absent):
            with suppress(OSError):  # a read-only cache
                mark.parent.mkdir(parents=True, exist_ok=True)
                mark.touch()

    def _fetch(self, file: str) -> Path | None:
        """None if the repository has no such file."""
        try:
            return Path(self._hub.hf_hub_download(self._name, file, revision=self._revision))
        except self._hub.errors.LocalEntryNotFoundError as error:
            if _status(error.__cause__) == 404:  # from a mirror, without the header that the library wants
                self._absent.append(file)
                return None
            cached = self._hub.try_to_load_from_cache(self._name, file, revision=self._revision)
            if cached is self._hub._CACHED_NO_EXIST or self._mark(file).exists():
                return None
            raise BpeError(f"the hub gave no answer for {file}, and the cache has none") from None
        except self._hub.errors.EntryNotFoundError:
            return None

    def _mark(self, file: str) -> Path:
        cache = Path(self._hub.constants.HF_HUB_CACHE, "--".join(["models", *self._name.split("/")]))
        ref = cache / "refs" / (revision := self._revision or "main")
        return cache / ".bpe_scale_absent" / (ref.read_text() if ref.is_file() else revision) / file

    def _listed(self) -> list[str]:
        with no_fork():
            listing = self._hub.list_repo_files
        try:
            return [] if self._hub.constants.HF_HUB_OFFLINE else listing(self._name, revision=self._revision)
        except Exception as error:
            if _status(error) not in _NO_LISTING:
                raise BpeError(
                    "the hub did not list its chat templates (HF_HUB_OFFLINE=1 uses those in the cache)"
                ) from None
            logging.getLogger(__name__).warning(
                "This hub does not list hf://%s, so any further chat templates are left out.", self._name
            )
            return []


def _status(error: BaseException | None) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)
