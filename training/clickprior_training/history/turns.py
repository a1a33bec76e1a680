"""Long work, such as a large import or erasure, asks the periodic backfill to stand back, or it would never commit.

This is only a request. Delta Lake's commits are what keeps writers safe.
"""

import time
from contextlib import suppress

from clickprior import files

_NAME = "wanted_until"


def ask_for_turn(history_url: str, seconds: float) -> None:
    system, root, _ = files.locate(history_url)
    system.pipe_file(f"{root}/{_NAME}", b"%f" % (time.time() + seconds))


def end_turn(history_url: str) -> None:
    system, root, _ = files.locate(history_url)
    with suppress(FileNotFoundError):
        system.rm_file(f"{root}/{_NAME}")


def is_anothers_turn(history_url: str) -> bool:
    system, root, _ = files.locate(history_url)
    try:
        return float(system.cat_file(f"{root}/{_NAME}")) > time.time()
    except FileNotFoundError, ValueError:  # or it is being written
        return False
