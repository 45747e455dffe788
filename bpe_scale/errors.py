"""The one error that the package raises on purpose, whose message holds no URI's secrets."""

import re

AZURE = "abfs", "abfss", "az", "wasb", "wasbs"  # what stands before their @ is a container
_URI = r"(?i)\b([a-z][\w+.-]{1,30})(:/+)(\S+)"  # pathlib leaves one slash of the two
_PASSWORD = r"^(?:[^/:]*:(?!\d+[/?])\S*|[^/:]*:[^/]*)@"  # it may hold a slash, but is no port
_TOKEN = r"^[^/?]*@"
_QUERY = r"\?(?!\.\w).*[^'\".,:;)\]]"  # neither the glob a?.txt, nor the sentence's punctuation


def hide_secrets(text: str) -> str:
    """The text with *** for the credentials and the query of each URI in it."""

    def hidden(uri: re.Match[str]) -> str:
        scheme, slashes, rest = uri.groups()
        rest = re.sub(_PASSWORD, "***@", rest)
        if scheme not in (*AZURE, "hf"):  # hf://NAME@REVISION
            rest = re.sub(_TOKEN, "***@", rest)
        if "=" in rest or scheme.lower() in ("http", "https"):
            rest = re.sub(_QUERY, "?***", rest)
        return scheme + slashes + rest

    return re.sub(_URI, hidden, text)


class BpeError(Exception):
    """A refusal. Its message names the file or value, the cause and the remedy."""

    def __init__(self, *args: object) -> None:
        super().__init__(*(hide_secrets(arg) if isinstance(arg, str) else arg for arg in args))


class DocumentTooLarge(BpeError):
    """A document needs more memory than its worker has. A job then tries with fewer workers."""
