"""New devices at the buses of a case."""

from __future__ import annotations

from typing import Any

import numpy as np

from opfnet.grid.case import Case
from opfnet.grid.tables import Array, Generators


def with_units(case: Case, label: str, names: Array, **columns: Any) -> Case:
    """The case with more generators after its own, whose ids are `label` and a name each."""
    new = Generators(id=np.array([f"{label} {name}" for name in names]), **columns).columns()
    joined = {}
    for name, ours in case.generators.columns().items():
        # Polynomials are padded with zeros, and lists of points or lines with NaN.
        parts = ours.astype(str) if name == "id" else ours, new[name]
        shape, fill = np.max([part.shape for part in parts], axis=0), np.nan if ours.ndim == 3 else 0
        pads = ([(0, 0), *((0, n) for n in (shape - part.shape)[1:])] for part in parts)
        joined[name] = np.concatenate(
            [np.pad(a, pad, constant_values=fill) for a, pad in zip(parts, pads, strict=True)]
        )
    return case.replace(generators=Generators(**joined))
