"""Remembering what a function makes of callers' text, in a bounded number of bytes."""

import sys
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

_ENTRY_BYTES = 200


class Memo[Result](OrderedDict[Any, Result]):
    """`memo[key]` is `function(key)`. Only text and bytes are kept, since 1, 1.0 and True are one key to a dict.

    >>> lengths = Memo(len, most_bytes=600)
    >>> [lengths[text] for text in ("a", "bb", "ccc")], list(lengths)
    ([1, 2, 3], ['bb', 'ccc'])
    """

    def __init__(self, function: Callable[[Any], Result], most_bytes: int, swelling: int = 1) -> None:
        """An entry takes up to `swelling` times the bytes of its key."""
        super().__init__()
        self._function, self._room, self._swelling = function, most_bytes, swelling

    def __missing__(self, key: Any) -> Result:
        result = self._function(key)
        if type(key) is str or type(key) is bytes:
            self[key] = result
            self._room -= self._bytes_of(key)
            while self._room < 0:
                self._room += self._bytes_of(self.popitem(last=False)[0])
        return result

    def _bytes_of(self, key: Any) -> int:
        return _ENTRY_BYTES + self._swelling * sys.getsizeof(key)
