"""A fixed layer: no current enters the grid at a bus with neither load nor generator."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from opfnet.grid.case import Case
from opfnet.grid.tables import Array
from opfnet.nn.per_unit import GridModule, Values, tensor
from opfnet.nn.projector import Projector, zero_injection_buses

MOST_DENSE = 30_000_000  #: entries of a basis on a GPU; a larger projection is done on the host


class Projection(GridModule, Projector):
    """`Projection(case)(batch, vm=vm, va=va)` is a dict of the nearest such voltages, in p.u. and degrees.

    `buses` are rows of the case; by default, all at which nothing injects. A scenario that puts an injection on one,
    or switches a branch at it, is projected without it.
    """

    def __init__(self, case: Case, buses: Array | None = None) -> None:
        GridModule.__init__(self, case)
        Projector.__init__(self, case, zero_injection_buses(case) if buses is None else buses)
        self._bases: dict[torch.device, Tensor] = {}

    def forward(self, values: Mapping[str, Any] | None = None, /, **named: Any) -> Values:
        values = self.gather(values, named, ("vm", "va"))
        batch, vm, va = self.resolve(values), values["vm"], values["va"]
        live = tensor(batch.reference >= 0, vm)
        moved = self.per_unit(vm.where(live, 1.0), torch.deg2rad(va.where(live, 0.0)), self.void_rows(batch))
        return {"vm": moved[0].where(live, vm), "va": torch.rad2deg(moved[1]).where(live, va)}

    def per_unit(self, vm: Tensor, va: Tensor, void: Array | None = None) -> tuple[Tensor, Tensor]:
        """In radians, without the rows that are `void` (n, len(buses)). An angle stays in its turn of the circle."""
        if not len(self.buses):
            return vm, va
        touched = tensor(self.factors.touched.astype(int), vm)
        size, angle = vm.index_select(1, touched).double(), va.index_select(1, touched).double()
        cos, sin = angle.cos(), angle.sin()
        voltage = torch.complex(size * cos, size * sin)
        is_dense = vm.is_cuda and len(self.buses) * len(touched) <= MOST_DENSE and (void is None or not void.any())
        voltage = self.densely(voltage) if is_dense else _Project.apply(voltage, self, void)
        along, aside = voltage.real * cos + voltage.imag * sin, voltage.imag * cos - voltage.real * sin
        size, turn = torch.hypot(along, aside), torch.atan2(aside, along)
        return vm.index_copy(1, touched, size.to(vm.dtype)), va.index_add(1, touched, turn.to(va.dtype))

    def densely(self, voltage: Tensor) -> Tensor:
        """The projection with no void rows, by an orthonormal basis of Y_z's rows that is kept on the device."""
        if voltage.device not in self._bases:
            with torch.inference_mode(False):
                columns = torch.from_numpy(self.admittance[:, self.factors.touched].conj().T.toarray())
                self._bases[voltage.device] = torch.linalg.qr(columns.to(voltage.device)).Q
        basis = self._bases[voltage.device]
        return voltage - voltage @ basis.conj() @ basis.T


class _Project(torch.autograd.Function):
    """An orthogonal projection is its own adjoint, so a gradient is projected as the voltages are."""

    @staticmethod
    def forward(context: Any, voltage: Tensor, layer: Projection, void: Array | None) -> Tensor:
        context.layer, context.void = layer, void
        return torch.from_numpy(layer.project(voltage.numpy(force=True), void)).to(voltage.device)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        return _Project.apply(gradients[0], context.layer, context.void), None, None
