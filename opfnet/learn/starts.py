"""A model's predictions as starts that are made on a GPU and stay there."""

from __future__ import annotations

import copy
import threading
from typing import TYPE_CHECKING, Any

import torch

from opfnet.grid.answers import Point
from opfnet.grid.batch import Batch
from opfnet.grid.tables import Array

if TYPE_CHECKING:
    from opfnet.learn.model import Model


class Starts:
    """Takes a model's place in a solve. Its Point holds tensors, which the kernel clips and turns to the reference."""

    def __init__(self, model: Model, device: str) -> None:
        self.model, self.device, self._local = model, torch.device(device), threading.local()
        self.network = copy.deepcopy(model.network, {id(model.projection): model.projection}).to(device)

    def predict_batch(self, batch: Batch) -> tuple[Point, Array]:
        features, extrapolating = self.model.inputs.encode(batch)
        # Work on the default stream would wait for every kernel that is running.
        if not hasattr(self._local, "stream"):
            self._local.stream = torch.cuda.Stream(self.device) if self.device.type == "cuda" else None
        stream = self._local.stream
        with torch.inference_mode(), torch.cuda.stream(stream):
            inputs = torch.from_numpy(features).to(self.device)
            projected, outputs = self.network(inputs, self.model.projection.void_rows(batch))
            tensors: Any = self.model.decode(projected, outputs, torch)
            point = Point(*(values.contiguous() for values in tensors))
        if stream is not None:
            stream.synchronize()
        return point, extrapolating
