"""Policies and samples are safetensors files with a format stamp."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from opfnet.files import PathLike, atomic
from opfnet.learn.stored import reading, require_format, stamp

#: Both kinds of file depend on the graph's features, so a change to those needs a new version.
FORMAT_VERSION = 1


def write(path: PathLike, kind: str, arrays: Mapping[str, np.ndarray], recipe: Mapping[str, Any]) -> Path:
    contiguous = {name: np.ascontiguousarray(values) for name, values in arrays.items()}
    with atomic(path, kind) as scratch:
        scratch.write_bytes(save(contiguous, stamp(kind, FORMAT_VERSION) | {"recipe": json.dumps(recipe)}))
    return Path(path)


@contextmanager
def opened(source: PathLike, kind: str) -> Iterator[tuple[dict[str, np.ndarray], dict[str, Any]]]:
    """Yield the arrays and the recipe. What goes wrong in the block counts as damage to the file."""
    path = Path(source).expanduser()
    with reading(path, kind, SafetensorError), safe_open(path, "numpy") as file:
        metadata = file.metadata() or {}
        require_format(path, metadata, kind, FORMAT_VERSION)
        arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if not all(np.isfinite(values).all() for values in arrays.values()):
            raise ValueError("some of its numbers are not finite")
        yield arrays, json.loads(metadata["recipe"])
