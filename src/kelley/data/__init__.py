"""Frames, formulas and survey designs, turned into checked arrays."""
