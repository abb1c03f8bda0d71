"""Derivatives of an optimum, from the kernel's own KKT matrix. docs/gradients.md derives them.

any problem: system (its unknowns), active_set (the exact optimum), products (solves with the factors), optimum
a grid:      maps (fields and inputs in per unit), exact, qcac, and derivatives (in users' units)
"""
