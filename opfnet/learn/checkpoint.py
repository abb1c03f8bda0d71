"""How far a training has come, kept in a file so that it can go on after an interruption."""

from __future__ import annotations

import json
import math
from pathlib import Path

import torch

from opfnet.learn.own import arrays_of
from opfnet.support.errors import InputError
from opfnet.support.stored import ArrayFormat, flattened, grouped, is_filled

CHECKPOINT = ArrayFormat("checkpoint", 1)


class Progress:
    """The losses so far and the best weights. `identity` tells this training from any other."""

    def __init__(
        self, module: torch.nn.Module, optimiser: torch.optim.Optimizer, path: Path | None, identity: dict[str, str]
    ) -> None:
        self.module, self.optimiser, self.path, self.identity = module, optimiser, path, identity
        self.history: dict[str, list[float]] = {"training": [], "validation": []}
        self.best = self._weights()
        if path is not None and is_filled(path):
            self._load(path)

    @property
    def epoch(self) -> int:
        return len(self.history["validation"])

    @property
    def epochs_since_best(self) -> int:
        losses = self.history["validation"]
        return losses[::-1].index(min(losses)) if losses else 0

    def end_epoch(self, training: float, validation: float) -> None:
        if not math.isfinite(training + validation):
            raise InputError(f"training diverged in epoch {self.epoch + 1}: lower learning_rate")
        self.history["training"].append(training)
        self.history["validation"].append(validation)
        if self.epochs_since_best == 0:
            self.best = self._weights()
        if self.path is not None:
            self._save(self.path)

    def _weights(self) -> dict[str, torch.Tensor]:
        return {key: values.clone() for key, values in self.module.state_dict().items()}

    def _save(self, path: Path) -> None:
        moments = self.optimiser.state_dict()["state"]
        groups = {"last": self._weights(), "best": self.best} | {f"moments{k}": moments[k] for k in moments}
        arrays = {name: arrays_of(group) for name, group in groups.items()}
        CHECKPOINT.save(path, flattened(arrays), history=json.dumps(self.history), **self.identity)

    def _load(self, path: Path) -> None:
        with CHECKPOINT.open(path) as (arrays, metadata):
            if any(metadata.get(key, value) != value for key, value in self.identity.items()):
                raise InputError(
                    f"{path} is the checkpoint of other data or options: choose another path, or delete it"
                )
            groups = {
                group: {key: torch.tensor(values) for key, values in part.items()}
                for group, part in grouped(arrays).items()
            }
            self.history, self.best = json.loads(metadata["history"]), groups.pop("best")
            self.module.load_state_dict(groups.pop("last"))
            moments = {int(group.removeprefix("moments")): values for group, values in groups.items()}
            self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": moments})
