"""A part as text, in blocks of whole lines."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, TextIO

import charset_normalizer

from clickprior.errors import InputError
from clickprior_training.logs.parts import open_part

HEAD_BYTES = 1 << 20
LONGEST_LINE = 16 << 20
_BLOCK = 4 << 20
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


class Block(NamedTuple):
    line: int  # the number of its first
    text: str  # every line ends in "\n"


class Text:
    def __init__(self, path: str, head: bytes) -> None:
        """The encoding is the first that can read `head`, the part's first bytes."""
        if len(head) == HEAD_BYTES and b"\0" not in head:
            head = head.rstrip(bytes(range(128, 256)))  # its last character may be cut
        matches = charset_normalizer.from_bytes(
            head, steps=1, chunk_size=64, threshold=1e9, cp_isolation=_ENCODINGS, preemptive_behaviour=False
        )
        possible = [name for name in _ENCODINGS if any(name in match.could_be_from_charset for match in matches)]
        self.path, self._encoding = path, possible[0] if possible else "utf_8"
        if self._encoding == "cp1252" and _is_mostly_utf8(head):
            raise InputError(f"{path}: mixes UTF-8 with other bytes, so it is damaged or joined. Save it as UTF-8.")
        self.head = head.decode(self._encoding, "ignore" if possible else "strict").removeprefix("\ufeff")
        if "\0" in self.head[:1000]:
            raise InputError(f"{path}: is not text, Parquet or a workbook. Save it as one, or as CSV in UTF-8.")

    @contextmanager
    def open(self) -> Iterator[TextIO]:
        with open_part(self.path) as stream:
            yield io.TextIOWrapper(stream, "utf_8_sig" if self._encoding == "utf_8" else self._encoding)

    def blocks(self, quoted: bool = False) -> Iterator[Block]:
        """Where values may be `quoted`, a block goes on to the end of one that holds line breaks."""
        line = 1
        with self.open() as stream:
            while text := stream.read(_BLOCK):
                rest = stream.readline(LONGEST_LINE)
                if len(rest) == LONGEST_LINE:
                    line += text.count("\n")
                    raise InputError(f"{self.path}, line {line}: is over 16 MB long. Write one row on each line.")
                text += rest
                if quoted and '"' in text and text.count('"') % 2:
                    text += _to_closing_quote(stream)
                text = text.replace("\n\ufeff", "\n").removeprefix("\ufeff")  # where files were joined
                yield Block(line, text if text.endswith("\n") else text + "\n")
                line += text.count("\n")


def _is_mostly_utf8(content: bytes) -> bool:
    """Read as Windows-1252 for the sake of a stray byte, all its other accents would be garbled."""
    text = content.decode("utf_8", "replace")
    return len(text) - len(text.encode("ascii", "ignore")) >= 2 * text.count("\ufffd")


def _to_closing_quote(stream: TextIO) -> str:
    lines, size = [], 0
    while size < _BLOCK and (line := stream.readline(LONGEST_LINE)):
        lines.append(line)
        size += len(line)
        if line.count('"') % 2:
            break
    return "".join(lines)
