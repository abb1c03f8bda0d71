"""Solved scenarios as the dicts of tensors that a DataLoader yields."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch.utils.data import default_collate
from torch.utils.data._utils.collate import default_collate_fn_map  # the way in that `default_collate` documents

from opfnet.grid.case import Case
from opfnet.learn.columns import DISPATCH, Columns, to_scenarios
from opfnet.nn.inputs import inputs_of, single

LABELS = ("cost", "vm", "va", *DISPATCH, "price", "price_q", "vm_price", "angle_price")


def as_examples(case: Case, columns: Columns) -> Columns:
    """Stored columns under the names of Scenarios and Solution, in single precision."""
    labels = {name: columns[name] for name in LABELS if columns[name].size}
    labels["rating_price"] = columns["rating_price_from"] + columns["rating_price_to"]
    examples = inputs_of(case, to_scenarios(case, columns)) | labels | {"draw": columns["draw"]}
    return {name: single(values) for name, values in examples.items()}


def as_tensors(columns: Columns) -> dict[str, torch.Tensor]:
    return {name: torch.from_numpy(values) for name, values in columns.items()}


class Example(dict):
    """One scenario of `Stacked`. Its type tells `default_collate` that the stacking is done."""


class Stacked(Sequence):
    """A list of examples to a user's own `collate_fn`, and a finished batch to torch's."""

    def __init__(self, batch: dict[str, torch.Tensor]) -> None:
        self.batch = batch

    def __len__(self) -> int:
        return len(self.batch["draw"])

    def __getitem__(self, row: Any) -> Any:
        if isinstance(row, slice):
            return [self[k] for k in range(len(self))[row]]
        return Example({name: values[row] for name, values in self.batch.items()})


def _collate(examples: Sequence[Example], **options: Any) -> Any:
    return examples.batch if isinstance(examples, Stacked) else default_collate([dict(each) for each in examples])


default_collate_fn_map[Example] = _collate
