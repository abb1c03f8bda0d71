"""The one writer and reader of the files that opfnet stores: their stamps, their checks and their containers."""

from __future__ import annotations

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from opfnet.support.errors import InputError
from opfnet.support.files import PathLike, atomic, require_replaceable

Arrays = dict[str, np.ndarray]

#: What libraries, and our own code, raise on the content of a damaged file.
FAULTS = (OSError, LookupError, ValueError, TypeError, AttributeError, OverflowError, RuntimeError, SafetensorError)


@dataclass(frozen=True)
class Format(ABC):
    """A kind of file. It is written in `version`, and read in that and every earlier one."""

    kind: str
    version: int

    @property
    def stamp(self) -> dict[str, str]:
        """The first entries of a file's metadata."""
        return {"format": f"opfnet {self.kind}", "format_version": str(self.version)}

    @abstractmethod
    def metadata(self, path: Path) -> Mapping[str, Any]:
        """What holds the stamp, read without checks."""

    def require_stamp(self, path: Path, metadata: Mapping[str, Any]) -> None:
        if (found := metadata.get("format", "another kind of file")) != self.stamp["format"]:
            raise InputError(f"{path}: expected an opfnet {self.kind}, got {found}")
        if not 1 <= int(version := metadata["format_version"]) <= self.version:
            raise InputError(
                f"{path}: expected format version {self.version} or earlier, got {version}; upgrade opfnet"
            )

    def require_replaceable(self, target: PathLike) -> None:
        """Refuse a path at which there is something else than a file of this kind or an empty one."""
        require_replaceable(path := Path(target).expanduser(), self.kind)
        try:
            if not is_filled(path) or (path.is_file() and self.metadata(path)["format"] == self.stamp["format"]):
                return
        except FAULTS:
            pass
        raise InputError(f"{path} is not an opfnet {self.kind}, so it is left alone: choose another path, or delete it")

    @contextmanager
    def writing(self, path: PathLike) -> Iterator[Path]:
        """Yield a scratch path that takes the place of `path` if the block succeeds."""
        self.require_replaceable(path)
        with atomic(path, self.kind) as scratch:
            yield scratch

    @contextmanager
    def reading(self, source: PathLike) -> Iterator[Path]:
        """Yield the path. What goes wrong in the block counts as damage to the file, and becomes one line."""
        path = Path(source).expanduser()
        if not path.is_file():
            raise InputError(f"{path}: expected an opfnet {self.kind}, but there is no such file")
        try:
            yield path
        except InputError:
            raise
        except FAULTS as error:
            cause = " ".join(str(error).split())[:200]
            raise InputError(
                f"{path}: expected an opfnet {self.kind}, got a damaged or other file ({cause})"
            ) from error


class ArrayFormat(Format):
    """Named arrays and text in a safetensors file, with a checksum of the arrays."""

    def metadata(self, path: Path) -> Mapping[str, Any]:
        with safe_open(path, "numpy") as file:
            return file.metadata() or {}

    def save(self, path: PathLike, arrays: Mapping[str, np.ndarray], **metadata: str) -> Path:
        packed = {name: np.asarray(values, order="C") for name, values in arrays.items()}
        with self.writing(path) as scratch:
            scratch.touch()
            mode = scratch.stat().st_mode  # safetensors makes its files private
            try:
                save_file(packed, scratch, self.stamp | metadata | {"sha256": _digest(packed)})
            except SafetensorError as error:
                raise OSError(str(error).rpartition(": ")[2]) from error
            scratch.chmod(mode)
        return Path(path)

    @contextmanager
    def open(self, source: PathLike) -> Iterator[tuple[Arrays, dict[str, str]]]:
        """Yield the arrays and the metadata, under `reading`."""
        with self.reading(source) as path:
            with safe_open(path, "numpy") as file:
                metadata = file.metadata() or {}
                self.require_stamp(path, metadata)
                arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            if "sha256" in metadata and _digest(arrays) != metadata["sha256"]:
                raise ValueError("its checksum does not match")
            yield arrays, metadata


class JsonFormat(Format):
    """A JSON object that starts with the stamp."""

    def metadata(self, path: Path) -> Mapping[str, Any]:
        with path.open(encoding="utf-8-sig") as file:
            return json.load(file)

    def save(self, path: PathLike, content: Mapping[str, Any]) -> Path:
        text = json.dumps({**self.stamp, **content}, separators=(",", ":"), allow_nan=False, default=np.ndarray.tolist)
        with self.writing(path) as scratch:
            scratch.write_text(text + "\n", encoding="utf-8")
        return Path(path)

    @contextmanager
    def open(self, source: PathLike) -> Iterator[Mapping[str, Any]]:
        """Yield the object, under `reading`."""
        with self.reading(source) as path:
            content = self.metadata(path)
            self.require_stamp(path, content)
            yield content


def is_filled(path: Path) -> bool:
    """Whether there is anything but an empty file, such as `tempfile` makes to reserve a name."""
    return path.exists() and not (path.is_file() and path.stat().st_size == 0)


def flattened(groups: Mapping[str, Mapping[str, np.ndarray]]) -> Arrays:
    """Groups of arrays under the names `group/name`."""
    return {f"{group}/{name}": values for group, arrays in groups.items() for name, values in arrays.items()}


def grouped(arrays: Mapping[str, np.ndarray]) -> dict[str, Arrays]:
    """The inverse of `flattened`. Names without a slash are in the group ""."""
    groups: dict[str, Arrays] = {}
    for key, values in arrays.items():
        group, _, name = key.rpartition("/")
        groups.setdefault(group, {})[name] = values
    return groups


def _digest(arrays: Mapping[str, np.ndarray]) -> str:
    digest = hashlib.sha256()
    for name in sorted(arrays):
        digest.update(arrays[name].data)
    return digest.hexdigest()
