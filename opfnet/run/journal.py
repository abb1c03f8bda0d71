"""The answers of a run that is still going, kept on disk so that the same run can go on after an interruption."""

from __future__ import annotations

import hashlib
import os
import zlib
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np

import opfnet
from opfnet.grid.answers import Answers
from opfnet.grid.network import network_of
from opfnet.grid.tables import Array
from opfnet.run.pipeline import Chunk, Pipeline
from opfnet.support.files import writing

FORMAT_VERSION = 1


@contextmanager
def journal_of(pipeline: Pipeline, path: Path) -> Iterator[Journal]:
    with writing(path):
        file = path.open("a+b")
    try:
        yield Journal(pipeline, file)
    finally:
        with writing(path):
            file.close()
            if not path.stat().st_size:
                path.unlink()


class Journal:
    """A record for each chunk: a digest of all that its answers depend on, their bytes, and a checksum of those.

    Records are used up to the first that is of other inputs, or that a kill has cut short.
    """

    def __init__(self, pipeline: Pipeline, file: BinaryIO) -> None:
        self.file, self.network = file, network_of(pipeline.case)
        settings, arrays = pipeline.inputs()
        heading = f"{FORMAT_VERSION} {opfnet.__version__} {settings}"
        self.run = _digest(heading.encode(), pipeline.case.to_arrays() | arrays)
        self.pending: deque[bytes | None] = deque()  #: for each chunk in flight, its digest if it is new

    def recall(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        """The chunks, with the answers that are known."""
        self.file.seek(0)
        is_reading = True
        for chunk in chunks:
            given = {} if chunk.scenarios is None else chunk.scenarios.given()
            key = _digest(self.run, given | ({} if chunk.start is None else chunk.start._asdict()))
            known = self._read(key, chunk.n) if is_reading else None
            is_reading = known is not None
            self.pending.append(None if is_reading else key)
            yield chunk._replace(known=known)

    def record(self, answers: Answers) -> None:
        """Call with the answers of each chunk of `recall`, in order."""
        if (key := self.pending.popleft()) is not None:
            with writing(self.file.name):
                self.file.writelines([key, *map(_bytes, answers.arrays()), _checksum(answers)])
                self.file.flush()

    def _read(self, key: bytes, n: int) -> Answers | None:
        with writing(self.file.name):
            begin, answers = self.file.tell(), Answers.allocate(self.network, n)
            if self.file.read(len(key)) == key:
                for values in answers.arrays():
                    self.file.readinto(_bytes(values))  # type: ignore[attr-defined]
                if self.file.read(4) == _checksum(answers):
                    return answers
            self.file.truncate(begin)
            self.file.seek(0, os.SEEK_END)
        return None


def _bytes(values: Array) -> memoryview:
    """A view of a contiguous array."""
    return np.ravel(values).view(np.uint8).data


def _checksum(answers: Answers) -> bytes:
    crc = 0
    for values in answers.arrays():
        crc = zlib.crc32(_bytes(values), crc)
    return crc.to_bytes(4)


def _digest(heading: bytes, arrays: Mapping[str, Array]) -> bytes:
    digest = hashlib.sha256(heading)
    for name, values in arrays.items():
        digest.update(f"{name} {values.dtype} {values.shape}".encode())
        digest.update(_bytes(values))
    return digest.digest()
