"""How long work tells its caller how far it is. The command layer draws it."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

Advance = Callable[[int], None]
Progress = Callable[[str, int | None], AbstractContextManager[Advance]]
"""Takes what is being done and how many rows there are; gives a function to call with the rows just done."""


@contextmanager
def quiet(task: str, total: int | None) -> Iterator[Advance]:
    yield lambda rows: None
