"""Convex relaxations and approximations of AC optimal power flow, written in CVXPY over one lifted model."""

from opfnet.convex.driver import solve_convex

__all__ = ["solve_convex"]
