"""Data sets of solved scenarios, and the networks that learn from them."""
