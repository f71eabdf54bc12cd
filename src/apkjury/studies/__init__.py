"""Grids of runs, the two papers among them."""
