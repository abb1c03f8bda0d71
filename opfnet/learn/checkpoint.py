"""How far a training has come, kept in a file so that it can go on after an interruption."""

from __future__ import annotations

import json
import math
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from opfnet.errors import InputError
from opfnet.files import atomic
from opfnet.learn.stored import reading, require_format, stamp

FORMAT_VERSION = 1
KIND = "checkpoint"


class Progress:
    """The losses so far and the best weights. `identity` tells this training from any other."""

    def __init__(
        self, module: torch.nn.Module, optimiser: torch.optim.Optimizer, path: Path | None, identity: str
    ) -> None:
        self.module, self.optimiser, self.path, self.identity = module, optimiser, path, identity
        self.history: dict[str, list[float]] = {"training": [], "validation": []}
        self.best = self._weights()
        if path is not None and path.exists():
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
        tensors = {f"{group}/{key}": values.cpu() for group in groups for key, values in groups[group].items()}
        metadata = stamp(KIND, FORMAT_VERSION) | {"identity": self.identity, "history": json.dumps(self.history)}
        with atomic(path) as scratch:
            scratch.write_bytes(save(tensors, metadata))

    def _load(self, path: Path) -> None:
        with reading(path, KIND, SafetensorError), safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            require_format(path, metadata, KIND, FORMAT_VERSION)
            if metadata["identity"] != self.identity:
                raise InputError(
                    f"{path} is the checkpoint of other data or options: choose another path, or delete it"
                )
            groups: dict[str, dict[str, torch.Tensor]] = {}
            for key in file.keys():  # noqa: SIM118
                group, _, name = key.partition("/")
                groups.setdefault(group, {})[name] = file.get_tensor(key).clone()
            self.history, self.best = json.loads(metadata["history"]), groups.pop("best")
            self.module.load_state_dict(groups.pop("last"))
            moments = {int(group.removeprefix("moments")): values for group, values in groups.items()}
            self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": moments})
