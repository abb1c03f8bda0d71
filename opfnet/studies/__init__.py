"""Dispatch studies. Each is one call that gives tables, plots and a report."""
