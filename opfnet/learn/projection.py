"""The fixed last layer: no current enters the grid at a bus with neither load nor generator."""

from __future__ import annotations

from typing import Any

import torch

from opfnet.grid.case import Case
from opfnet.grid.tables import Array
from opfnet.learn.projector import Projector, zero_injection_buses

MOST_DENSE = 30_000_000  #: entries of a basis on a GPU; a larger projection is done on the host


class Projection(torch.nn.Module, Projector):
    """A `Projector` as a torch module. It has no weights to train."""

    def __init__(self, case: Case, buses: Array | None = None) -> None:
        torch.nn.Module.__init__(self)
        Projector.__init__(self, case, zero_injection_buses(case) if buses is None else buses)
        self.case = case
        self._bases: dict[torch.device, torch.Tensor] = {}

    def forward(self, voltage: torch.Tensor, void: Array | None = None) -> torch.Tensor:
        """Project (n, n_bus) complex voltages, leaving out the rows that are `void` in each scenario."""
        voltage, fits = voltage.to(torch.complex128), len(self.buses) * self.case.n_bus <= MOST_DENSE
        if voltage.is_cuda and fits and (void is None or not void.any()):
            return self.densely(voltage)
        return _Project.apply(voltage, self, void)

    def densely(self, voltage: torch.Tensor) -> torch.Tensor:
        """The projection with no void rows, by an orthonormal basis of Y_z's rows that is kept on the device."""
        if voltage.device not in self._bases:
            with torch.inference_mode(False):
                columns = torch.from_numpy(self.admittance.conj().T.toarray()).to(voltage.device)
                self._bases[voltage.device] = torch.linalg.qr(columns).Q
        basis = self._bases[voltage.device]
        return voltage - voltage @ basis.conj() @ basis.T


class _Project(torch.autograd.Function):
    """An orthogonal projection is its own adjoint, so a gradient is projected as the voltages are."""

    @staticmethod
    def forward(context: Any, voltage: torch.Tensor, layer: Projection, void: Array | None) -> torch.Tensor:
        context.layer, context.void = layer, void
        return torch.from_numpy(layer.project(voltage.numpy(force=True), void)).to(voltage.device)

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        return _Project.apply(gradients[0], context.layer, context.void), None, None
