"""The one error that the package raises on purpose."""


class BpeError(Exception):
    """A refusal. Its message names the file or value, the cause and the remedy."""
