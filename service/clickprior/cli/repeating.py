"""Durations, and commands that run again and again."""

import re
import time
import traceback
from collections.abc import Callable
from typing import NoReturn

from clickprior.errors import ClickpriorError, InputError


def duration_seconds(duration: str) -> float:
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?)([smhd]?)", duration)):
        raise InputError(f"{duration!r} is not a duration. Write it like 90s, 30m, 1h or 1d.")
    return float(match[1]) * {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400}[match[2]]


def repeat(work: Callable[[], object], every: str) -> NoReturn:
    """A run that fails is reported, and the next one is made all the same."""
    from clickprior.cli import console

    interval_seconds = max(duration_seconds(every), 1)
    while True:
        due = time.monotonic() + interval_seconds
        try:
            work()
        except (ClickpriorError, OSError) as error:
            console.say(f"Error: {error}")
        except Exception:  # each file system has errors of its own
            console.say(traceback.format_exc())
        time.sleep(max(0, due - time.monotonic()))
