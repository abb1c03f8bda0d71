"""Measuring the methods against the exact optimum, and showing the result."""

from opfnet.report.comparison import Comparison
from opfnet.report.contest import compare

__all__ = ["Comparison", "compare"]
