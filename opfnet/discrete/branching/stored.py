"""What the files of policies and samples have in common."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from opfnet.support.files import PathLike
from opfnet.support.stored import ArrayFormat, Arrays

# Both depend on the graph's features, so a change to those needs a new version.
POLICY = ArrayFormat("branching policy", 1)
SAMPLES = ArrayFormat("file of branching samples", 1)


@contextmanager
def opened(kind: ArrayFormat, source: PathLike) -> Iterator[tuple[Arrays, dict[str, Any]]]:
    """Yield the arrays and the recipe. What goes wrong in the block counts as damage to the file."""
    with kind.open(source) as (arrays, metadata):
        if not all(np.isfinite(values).all() for values in arrays.values()):
            raise ValueError("some of its numbers are not finite")
        yield arrays, json.loads(metadata["recipe"])
