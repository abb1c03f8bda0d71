"""A model's predictions as starts that are made on a GPU and stay there."""

from __future__ import annotations

import copy
import threading
from typing import TYPE_CHECKING, Any

import torch

from opfnet.grid.answers import Point
from opfnet.grid.batch import Batch
from opfnet.grid.tables import Array
from opfnet.learn.encoding import STEEPEST

if TYPE_CHECKING:
    from opfnet.learn.model import Model


class Starts:
    """Takes a model's place in a solve. Its Point holds tensors, which the kernel clips and turns to the reference."""

    def __init__(self, model: Model, device: str) -> None:
        self.model, self.device, self._local = model, torch.device(device), threading.local()
        self.network = copy.deepcopy(model.network, {id(model.projection): model.projection}).to(device)
        decoder = model.decoder
        arrays = decoder.mean, decoder.spread, decoder.learned.astype(int), decoder.constant
        self.mean, self.spread, self.learned, self.constant = (torch.tensor(each, device=device) for each in arrays)

    def predict_batch(self, batch: Batch) -> tuple[Point, Array]:
        features, extrapolating = self.model.inputs.encode(batch)
        # Work on the default stream would wait for every kernel that is running.
        if not hasattr(self._local, "stream"):
            self._local.stream = torch.cuda.Stream(self.device) if self.device.type == "cuda" else None
        stream = self._local.stream
        with torch.inference_mode(), torch.cuda.stream(stream):
            inputs = torch.from_numpy(features).to(self.device)
            projected, outputs = self.network(inputs, self.model.projection.void_rows(batch))
            point = self._decode(projected, outputs)
        if stream is not None:
            stream.synchronize()
        return point, extrapolating

    def _decode(self, projected: torch.Tensor, outputs: torch.Tensor) -> Point:
        decoder, values = self.model.decoder, (outputs * self.spread + self.mean).double()
        duals = values[:, decoder.n_primal :]
        duals[:] = duals.clip(-STEEPEST, STEEPEST).sinh() * decoder.dual_unit
        columns = self.constant.repeat(len(values), 1)
        columns[:, self.learned] = values
        va, _, *others = columns.tensor_split(decoder.ends, dim=1)
        angle = projected.angle()
        fields: Any = angle + torch.pi * 2 * ((va - angle) / (torch.pi * 2)).round(), projected.abs(), *others
        return Point(*(field.contiguous() for field in fields))
