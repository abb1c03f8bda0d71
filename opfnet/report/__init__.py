"""Measuring the methods against the exact optimum, and showing the result."""

from opfnet.report.comparing import compare
from opfnet.report.comparison import Comparison

__all__ = ["Comparison", "compare"]
