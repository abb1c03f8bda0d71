"""Convex relaxations and approximations of AC optimal power flow, stated in CVXPY over one lifted model."""
