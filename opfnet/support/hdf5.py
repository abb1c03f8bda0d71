"""HDF5 files, through file objects that keep the library from a crash on a full disk and from a hang on damage."""

from __future__ import annotations

import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import h5py
import numpy as np

from opfnet.support.files import PathLike
from opfnet.support.parallel import uninterrupted
from opfnet.support.stored import Format

CHUNK_BYTES = 1 << 18
#: Deflate at level 0 only adds a checksum. Fletcher-32 would pass a chunk that has been zeroed whole.
CHECKED = {"compression": "gzip", "compression_opts": 0}


class Hdf5Format(Format):
    """An HDF5 file whose attributes start with the stamp."""

    def metadata(self, path: Path) -> Mapping[str, Any]:
        with path.open("rb") as source, reader(source) as file:
            return dict(file.attrs)

    @contextmanager
    def open(self, source: PathLike) -> Iterator[h5py.File]:
        """Yield the file, under `reading`."""
        with self.reading(source) as path, path.open("rb") as raw, reader(raw) as file:
            self.require_stamp(path, file.attrs)
            yield file


def reader(source: IO[bytes]) -> h5py.File:
    return h5py.File(_Source(source), "r")


class _Source:
    """Checks each heap of text as it is read. HDF5 loops for ever, deaf to Ctrl-C, over one with a zeroed entry."""

    def __init__(self, file: Any) -> None:
        self.file, self.seek, self.tell, self.read = file, file.seek, file.tell, file.read

    def readinto(self, buffer: Any) -> int:
        start, count = self.tell(), self.file.readinto(buffer)
        head = bytes(memoryview(buffer)[:16])
        if head.startswith(b"GCOL\x01"):
            self._check_heap(start, int.from_bytes(head[8:], "little"))
            self.seek(start + count)
        return count

    def _check_heap(self, start: int, size: int) -> None:
        """An entry has 16 bytes of number and length, and is padded to 8. Number 0 is the free space at the end."""
        at = 16
        while at + 16 <= size:
            self.seek(start + at)
            entry = self.read(16)
            number, length = int.from_bytes(entry[:2], "little"), int.from_bytes(entry[8:], "little")
            at += 16 + -(-length // 8) * 8 if number else length
            if at > size or (not number and at != size):
                raise OSError(f"the text at byte {start:,} is broken")


class _Sink(io.FileIO):
    """Keeps a failed write to itself. HDF5 cannot close a file after one, and then crashes the process."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        left = memoryview(data)
        try:
            while left and self.error is None:
                left = left[super().write(left) :]
        except OSError as error:
            self.error = error.with_traceback(None)  # the traceback would keep HDF5's buffer
        return len(data)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.error = self.error or error
            return 0


class Writer:
    """A new file, for a `with` block. What cannot be written raises OSError, and Ctrl-C waits for each step."""

    def __init__(self, path: Path, attributes: Mapping[str, str] | None = None) -> None:
        self._sink = _Sink(path, "w+")
        with uninterrupted():
            # From version 1.10 on, the file's own structure has checksums.
            self._file = h5py.File(self._sink, "w", libver=("v110", "v110"), rdcc_nbytes=2 * CHUNK_BYTES)
            self._file.attrs.update(attributes or {})
        self._columns: dict[str, h5py.Dataset] = {}

    def put(self, arrays: Mapping[str, Any]) -> None:
        """Write whole arrays, or lists of text."""
        with self._step():
            for name, values in arrays.items():
                is_checked = isinstance(values, np.ndarray) and values.size
                self._file.create_dataset(name, data=values, **(CHECKED if is_checked else {}))

    def append(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Add rows to arrays, which the first call for each makes."""
        with self._step():
            for name, values in arrays.items():
                if name not in self._columns:
                    self._columns[name] = self._empty(name, values)
                if len(values):
                    size = len(self._columns[name])
                    self._columns[name].resize(size + len(values), axis=0)
                    self._columns[name][size:] = values

    def _empty(self, name: str, like: np.ndarray) -> h5py.Dataset:
        row = tuple(max(width, 1) for width in like.shape[1:])
        rows = int(np.clip(CHUNK_BYTES // (like.itemsize * np.prod(row)), 1, 256))
        shape = (0, *like.shape[1:])
        return self._file.create_dataset(name, shape, like.dtype, maxshape=(None, *row), chunks=(rows, *row), **CHECKED)

    @contextmanager
    def _step(self) -> Iterator[None]:
        try:
            with uninterrupted():
                yield
        finally:
            if self._sink.error is not None:
                raise self._sink.error

    def __enter__(self) -> Writer:
        return self

    def __exit__(self, *error: object) -> None:
        with self._step(), self._sink:
            self._file.close()
