"""Folders in which opfnet chooses the names. A manifest lists the files of each kind of run; no other is touched."""

from __future__ import annotations

import json
import os
import shutil
import zlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from opfnet.results.layouts import unlisted_files
from opfnet.support.errors import InputError
from opfnet.support.files import Identity, PathLike, atomic, identity, require_replaceable, writing, written
from opfnet.support.parallel import uninterrupted

MANIFEST = "opfnet.json"
LOCK = "opfnet.lock"
FORMAT = "opfnet results"
FORMAT_VERSION = 3  #: 1 has no manifest, and 2 no tables of reserves, caps, constraints, shunts or storage

#: `files` gives the checksum of each file by its name, and `columns` the types in each table.
#: While a run puts its files in place, `replacing` gives the checksums of those before them.
Run = dict[str, Any]


def runs_in(folder: Path) -> dict[str, Run]:
    """The manifest's entry for each kind of run."""
    path = folder / MANIFEST
    if not os.path.lexists(path):
        return {}
    try:
        content = json.loads(path.read_bytes())
        if content["format"] != FORMAT:
            raise ValueError
        version, runs = int(content["format_version"]), content.get("runs")
        if version <= FORMAT_VERSION:
            parts = ("files", "columns", "replacing")
            runs = {
                kind: {part: dict(run[part]) for part in parts if part in run or part == "files"}
                for kind, run in runs.items()
            }
            if any(Path(name).name != name for run in runs.values() for part in run.values() for name in part):
                raise ValueError
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path}: expected opfnet's list of results, got a damaged or other file") from error
    if version > FORMAT_VERSION:
        raise InputError(f"{path}: expected format version {FORMAT_VERSION} or earlier, got {version}; upgrade opfnet")
    return runs


@contextmanager
def claim(directory: PathLike, kind: str, names: Collection[str]) -> Iterator[Folder]:
    """Hold a folder for one run, unless one of the files `names` is in the way. A held Folder passes through."""
    if isinstance(directory, Folder):
        directory.require_room(names)
        yield directory
        return
    if not isinstance(directory, str | os.PathLike):
        raise InputError(f"directory: expected the path of a folder, got {directory!r}")
    folder = Folder(Path(directory).expanduser(), kind)
    lock = FileLock(folder.path / LOCK, timeout=0)
    with writing(folder.path):
        folder.path.mkdir(parents=True, exist_ok=True)
        if identity(folder.path / LOCK) and (folder.path / LOCK).stat().st_size:
            raise InputError(
                f"cannot write {folder.path / LOCK}: it is not opfnet's; move it, or choose another folder"
            )
        try:
            lock.acquire()
        except Timeout:
            raise InputError(
                f"another run is writing to {folder.path}: wait for it, or choose another folder"
            ) from None
    try:
        folder.require_room(names)
        with writing(folder.path):
            shutil.rmtree(folder.staging, ignore_errors=True)
            folder.staging.mkdir(parents=True)
        yield folder
    finally:
        shutil.rmtree(folder.staging, ignore_errors=True)
        with suppress(OSError):  # it stays while it holds work that can be taken up
            folder.unfinished.rmdir()
        with suppress(OSError):
            (folder.path / LOCK).unlink()
        lock.release()


class Folder(os.PathLike[str]):
    """A run writes its files into `staging`, and then publishes them all at once."""

    def __init__(self, path: Path, kind: str) -> None:
        self.path, self.kind = path, kind
        self.unfinished = path / f"opfnet-{kind.replace(' ', '-')}.unfinished"  #: lasts until a run is published
        self.staging = self.unfinished / "new"

    def __fspath__(self) -> str:
        return str(self.path)

    def require_room(self, names: Collection[str]) -> None:
        """Refuse if a file of one of these names is anything but an unchanged result of this kind of run."""
        with writing(self.path):
            runs = runs_in(self.path)
            ours = self._ours(runs)
        for name in names:
            require_replaceable(self.path / name)
            if name not in ours and os.path.lexists(self.path / name):
                writer = next((kind for kind, run in runs.items() if name in run["files"]), None)
                reason = f"it is not known as a result of {self.kind}"
                if writer is not None:
                    reason = (
                        "it was changed after it was written" if writer == self.kind else f"it is a result of {writer}"
                    )
                raise InputError(f"cannot write {self.path / name}: {reason}; move it, or choose another folder")

    def publish(self, columns: Mapping[str, Any] | None = None, keep: Collection[str] = ()) -> None:
        """Replace the earlier run of this kind by the staged files. Of its other files only `keep` stay."""
        with writing(self.path):
            files = {path.name: checksum(path) for path in sorted(self.staging.iterdir())}
            self.require_room(files)
            runs = runs_in(self.path)
            earlier = self._ours(runs)
            kept = {name: earlier[name] for name in keep if name in earlier}
            run = {"files": kept | files, "columns": columns or {}}
            with uninterrupted():
                self._list(runs | {self.kind: run | {"replacing": earlier}})
                for name in files:
                    with atomic(self.path / name) as scratch:
                        shutil.move(self.staging / name, scratch)
                for name in earlier.keys() - run["files"].keys():
                    with suppress(InputError):  # an input stays
                        require_replaceable(self.path / name)
                        (self.path / name).unlink()
                self._list(runs | {self.kind: run})
                for name in {MANIFEST, *files, *earlier}:  # what `atomic` leaves when its process is killed
                    for leftover in self.path.glob(f".{'[0-9a-f]' * 8}.{name}"):
                        leftover.unlink()
                shutil.rmtree(self.unfinished)
                self.staging.mkdir(parents=True)

    def _ours(self, runs: dict[str, Run]) -> dict[str, str]:
        """The checksums of the files that this kind of run wrote, and that are still as it left them."""
        if self.kind not in runs:
            listed = {name for run in runs.values() for name in run["files"]}
            return {name: checksum(self.path / name) for name in unlisted_files(self.path, self.kind, listed)}
        run = runs[self.kind]
        listed_sums = [*run["files"].items(), *run.get("replacing", {}).items()]
        return {name: sum_ for name, sum_ in listed_sums if checksum(self.path / name) == sum_}

    def _list(self, runs: dict[str, Run]) -> None:
        content = {"format": FORMAT, "format_version": FORMAT_VERSION, "runs": runs}
        written(json.dumps(content, indent=1) + "\n", self.path / MANIFEST)


def checksum(path: Path) -> str:
    """Of the content and not of the time, so that a copied folder is still known. Empty if there is no file."""
    file = identity(path)
    return "" if file is None else _checksum(path, file, path.stat().st_ctime_ns)


@lru_cache(maxsize=64)
def _checksum(path: Path, file: Identity, changed: int) -> str:
    crc = 0
    with path.open("rb") as content:
        while block := content.read(1 << 20):
            crc = zlib.crc32(block, crc)
    return f"{file[2]} bytes, crc32 {crc:08x}"
