"""Federations across machines, on Flower."""
