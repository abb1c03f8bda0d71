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
from opfnet.learn.inputs import UNLIKE

if TYPE_CHECKING:
    from opfnet.learn.model import Model


class Starts:
    """Takes a model's place in a solve. Its Point holds tensors, which the kernel clips and turns to the reference.

    They are never balanced, as those steps run on the host.
    """

    def __init__(self, model: Model, device: str) -> None:
        self.model, self.device, self._local = model, torch.device(device), threading.local()
        self.network = copy.deepcopy(model.network).to(device)
        decoder = model.decoder
        arrays = decoder.mean, decoder.spread, decoder.learned.astype(int), decoder.constant
        self.mean, self.spread, self.learned, self.constant = (torch.tensor(each, device=device) for each in arrays)

    def predict_batch(self, batch: Batch) -> tuple[Point, Array]:
        features, novelty = self.model.inputs.encode(batch)
        # Work on the default stream would wait for every kernel that is running.
        if not hasattr(self._local, "stream"):
            self._local.stream = torch.cuda.Stream(self.device) if self.device.type == "cuda" else None
        stream = self._local.stream
        with torch.inference_mode(), torch.cuda.stream(stream):
            inputs = torch.from_numpy(features).to(self.device)
            point = self._decode(self.network(inputs), self.model.projection.void_rows(batch))
        if stream is not None:
            stream.synchronize()
        return point, novelty > UNLIKE

    def _decode(self, outputs: torch.Tensor, void: Array) -> Point:
        decoder, values = self.model.decoder, (outputs * self.spread + self.mean).double()
        duals = values[:, decoder.n_primal :]
        duals[:] = duals.clip(-STEEPEST, STEEPEST).sinh() * decoder.dual_unit
        columns = self.constant.repeat(len(values), 1)
        columns[:, self.learned] = values
        va, vm, *others = columns.tensor_split(decoder.ends, dim=1)
        vm, va = self.model.projection.per_unit(vm, va, void)
        fields: Any = va, vm, *others
        return Point(*(field.contiguous() for field in fields))
