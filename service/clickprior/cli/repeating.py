"""Durations, and commands that run again and again."""

import re
import time
import traceback
from collections.abc import Callable
from typing import NoReturn

from clickprior.errors import ClickpriorError, InputError, as_os_errors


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
            with as_os_errors():
                work()
        except (ClickpriorError, OSError) as error:
            console.say(f"Error: {error}")
        except Exception:  # such as those of the engines that read tables
            console.say(traceback.format_exc())
        time.sleep(max(0, due - time.monotonic()))
