"""The sizes of a config's vectors, as its files show them."""

from itertools import chain

from clickprior.attributes.fields import Source
from clickprior.errors import InputError
from clickprior_training.config import Config, Party
from clickprior_training.logs import vectors
from clickprior_training.logs.files import File, find_files
from clickprior_training.logs.source import log_files


def sized_by_files(config: Config) -> Config:
    """Each vector that has no size gets that of its first value in the side table, or else in the log."""

    def size_of(source: Source, name: str) -> int:
        log, group = config.required_log, config.groups[source]
        paths = find_files([group.table]) if isinstance(group, Party) and group.table else []
        searched = []
        for file in chain((File(path, [name]) for path in paths), log_files(log, [log.label, name])):
            searched.append(file)
            for frame in file.frames([name], [name]) if file.spelling(name) else ():
                if size := vectors.first_size(frame, name):
                    return size
        if not any(file.spelling(name) for file in searched):
            searched[-1].require(name, *searched[: bool(paths)])
        raise InputError(f"[{source}] vectors: {name!r} is empty in every row. Fill it, or remove it.")

    return config.sized(size_of)
