"""The block interior point. It knows nodes, blocks and limits, and nothing of power; docs/architecture.md derives it.

linear algebra: lanes, memory, ordering, factor, narrow
barrier loop:   limits, nodes, units, newton, control, loop, and entry and gpu to run it
a problem:      whatever has the functions that `problem` lists
"""
