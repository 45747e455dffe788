"""Reading in which a document is a JSON object of several columns, which may hold lists and objects."""

from collections.abc import Callable
from dataclasses import dataclass

from bpe_scale.settings import Reading


@dataclass(frozen=True, kw_only=True)
class ObjectReading(Reading):
    """`formats/objects.py` has its readers. A row in which the layout's columns are all null is empty."""

    layouts: tuple[tuple[str, ...], ...]  # sets of columns; the first that a file or record has is read
    optional: tuple[str, ...] = ()  # read too, where they exist

    def layout(self, has: Callable[[str], bool]) -> tuple[str, ...]:
        return next((names for names in self.layouts if all(map(has, names))), ())

    def identity(self) -> list[object]:
        return [*super().identity(), self.layouts, self.optional]
