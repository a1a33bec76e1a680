"""The tail on a disk: writers, and folds that take their files."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from clickprior.errors import InputError
from clickprior.events.event_log import EventLog


def take(log):
    sealed = log.seal()
    records = [json.loads(line) for file in sealed for line in log.content(file).splitlines()]
    log.remove(sealed)
    return records


def test_folding_beside_a_writer_takes_each_record_once(tmp_path):
    writer, folder = (EventLog(str(tmp_path), "events") for _ in range(2))
    taken = []
    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(lambda: [writer.write([number]) for number in range(200)])
        while not writing.done():
            taken += take(folder)
        writing.result()
    writer.close()
    assert taken + take(folder) == list(range(200))
    assert folder.waiting() == (0, None)


def test_a_killed_fold_leaves_its_files_to_the_next_without_their_unfinished_lines(tmp_path):
    log, started = EventLog(str(tmp_path), "events"), time.time()
    log.write([1, 2])
    (first,) = log.seal()
    Path(first.path).write_bytes(b"1\n2\n3")
    log.write([4])
    log.close()
    assert log.waiting_bytes() == 7 and started <= log.waiting().since <= time.time()
    assert take(log) == [1, 2, 4]
    log.remove([first])


def test_an_older_format_is_left_alone_and_a_newer_one_refused(tmp_path):
    log = EventLog(str(tmp_path), "events")
    (old := tmp_path / "events" / "v1").mkdir(parents=True)
    (old / "1.jsonl").write_text("1\n")
    assert log.seal() == [] and (old / "1.jsonl").exists()
    old.rename(old.with_name("v3"))
    with pytest.raises(InputError, match="Upgrade"):
        log.seal()
