"""The errors that a user can cause or must act on. Each message says what is wrong and what to do."""

from collections.abc import Iterator
from contextlib import contextmanager

_S3_LIBRARIES = ("botocore", "aiobotocore", "aiohttp")


class ClickpriorError(Exception):
    """The root of the tree."""


class InputError(ClickpriorError):
    """A config, a log or an option is wrong."""


class FieldError(InputError):
    """One value in a request is wrong. `where` is its path in the request."""

    def __init__(self, problem: str, *where: str | int) -> None:
        super().__init__(f"{'.'.join(map(str, where))}: {problem}")
        self.problem, self.where = problem, where


class NotFound(InputError):
    """The catalogue has no such entry."""


class ModelError(ClickpriorError):
    """A version cannot be trained, loaded or put to use."""


class Unavailable(ClickpriorError):
    """The store or the event log did not answer. The same call may be made again."""


@contextmanager
def as_os_errors() -> Iterator[None]:
    """S3's clients have errors of their own, for a server that cannot be reached or credentials that are missing."""
    try:
        yield
    except Exception as error:
        if type(error).__module__.partition(".")[0] not in _S3_LIBRARIES:
            raise
        raise OSError(f"S3 failed ({type(error).__name__}). Check it, and the AWS_* variables") from error
