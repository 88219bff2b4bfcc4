"""The classes that can be saved, by the names that they have in a file."""

from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

CLASSES: dict[str, type] = {}
NAMES: dict[type, str] = {}


def saved_as(name: str) -> Callable[[type[T]], type[T]]:
    """Lets a dataclass be saved. `name` and the names of its fields are part of the file format.

    A new field needs a default, which older files get. Any other change needs a migration.
    """

    def register(cls: type[T]) -> type[T]:
        CLASSES[name], NAMES[cls] = cls, name
        return cls

    return register
