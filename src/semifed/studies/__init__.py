"""Grids of runs on identical splits."""
