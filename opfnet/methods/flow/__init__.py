"""The power flow: Newton's method on 2x2 blocks, in the kernel's lanes. docs/power-flow.md gives the rules.

compiled: layout, blocks, equations, response, newton, transposed
around it: analysis (once a case), set_points, roles, solver, outages, adjoint, gradients
"""

METHOD = "power flow"  #: as its solutions name it
