"""A Solution, its tables and reasons, and the folders in which they are saved."""
