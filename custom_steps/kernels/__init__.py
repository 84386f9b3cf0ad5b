"""Numba functions of arrays. Nothing here knows PyMC."""
