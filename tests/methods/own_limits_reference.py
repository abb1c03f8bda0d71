"""An AC-OPF with the user's own limits, stated for Ipopt from the physics. It reads only the columns of a case."""

import casadi as ca
import numpy as np


class Reference:
    """In MW and MVAr. Add limits with `opti.subject_to` and terms to `cost`, and then call `solve`."""

    def __init__(self, case):
        buses, units, lines, links, base = case.buses, case.generators, case.branches, case.dc_lines, case.base_mva
        opti = self.opti = ca.Opti()
        va, vm = opti.variable(case.n_bus), opti.variable(case.n_bus)
        self.vm, self.pg, self.qg = vm, base * opti.variable(case.n_gen), base * opti.variable(case.n_gen)
        opti.set_initial(vm, 1)
        opti.subject_to(va[int(buses.is_reference.argmax())] == 0)
        on = units.in_service
        self.pg_min, self.pg_max = on * units.pg_min, on * units.pg_max
        self.between(self.pg_min, self.pg, self.pg_max)
        self.between(on * units.qg_min, self.qg, on * units.qg_max)
        self.fuel = ca.sum1(on * units.cost[:, 0] + units.cost[:, 1] * self.pg + units.cost[:, 2] * self.pg**2)
        self.cost = 0

        i, j, y = lines.bus_from.tolist(), lines.bus_to.tolist(), lines.in_service / (lines.r + 1j * lines.x)
        behind, angle = vm[i] / lines.tap, va[i] - va[j] - np.radians(lines.shift)
        cos, sin, charging = (
            behind * vm[j] * ca.cos(angle),
            behind * vm[j] * ca.sin(angle),
            lines.b_to * lines.in_service,
        )
        self.p_from = base * (y.real * behind**2 - y.real * cos - y.imag * sin)
        self.p_to = base * (y.real * vm[j] ** 2 - y.real * cos + y.imag * sin)
        self.q_from = base * (-(y.imag + charging) * behind**2 + y.imag * cos - y.real * sin)
        self.q_to = base * (-(y.imag + charging) * vm[j] ** 2 + y.imag * cos + y.real * sin)
        self.between(np.radians(lines.angle_min), va[i] - va[j], np.radians(lines.angle_max))
        self.overload = self.giving(lines.overload_penalty)
        for p, q in ((self.p_from, self.q_from), (self.p_to, self.q_to)):
            opti.subject_to((p**2 + q**2 - (lines.rating_from + self.overload) ** 2) / base**2 <= 0)
        self.vm_excess = self.giving(buses.voltage_penalty)
        opti.subject_to([vm <= buses.vm_max + self.vm_excess, vm >= buses.vm_min - self.vm_excess])

        def at(rows):
            return ca.sparsify(ca.DM(np.eye(case.n_bus)[:, rows]))

        p = at(units.bus) @ self.pg - at(i) @ self.p_from - at(j) @ self.p_to - buses.pd - buses.gs * vm**2
        q = at(units.bus) @ self.qg - at(i) @ self.q_from - at(j) @ self.q_to - buses.qd + buses.bs * vm**2
        if len(links):
            self.dc_line_p = opti.variable(len(links))
            self.between(links.p_min, self.dc_line_p, links.p_max)
            p += at(links.bus_to) @ (self.dc_line_p * (1 - links.loss_share)) - at(links.bus_from) @ self.dc_line_p
        opti.subject_to([p / base == 0, q / base == 0])

    def between(self, lower, value, upper):
        self.opti.subject_to(self.opti.bounded(lower, value, upper))

    def giving(self, penalty):
        amount, is_soft = self.opti.variable(len(penalty)), np.isfinite(penalty)
        self.between(0, amount, np.where(is_soft, 1e4, 0))
        self.cost += ca.dot(np.where(is_soft, penalty, 0), amount)
        return amount

    def reserve(self, sign, most, price):
        """MW of each unit, upwards or for a sign of -1 downwards."""
        held = self.opti.variable(len(self.pg_max))
        self.between(0, held, np.minimum(most, 1e4))
        self.between(self.pg_min - 1e-7, self.pg + sign * held, self.pg_max + 1e-7)
        self.cost += ca.dot(ca.DM(price), held)
        return held

    def solve(self, with_fuel=True):
        total = self.cost + with_fuel * self.fuel
        self.opti.minimize(total)
        options = {"print_level": 0, "sb": "yes", "tol": 1e-8}
        self.opti.solver("ipopt", {"print_time": False, "expand": True, "detect_simple_bounds": True}, options)
        self.value = self.opti.solve().value
        return self.value(total)
