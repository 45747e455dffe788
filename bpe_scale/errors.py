"""The one error that the package raises on purpose."""


class BpeError(Exception):
    """A refusal. Its message names the file or value, the cause and the remedy."""


class DocumentTooLarge(BpeError):
    """A document needs more memory than its worker has. A job then tries with fewer workers."""
