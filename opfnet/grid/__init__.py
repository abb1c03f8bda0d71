"""The grid and its physics: what every method takes and what every method returns."""
