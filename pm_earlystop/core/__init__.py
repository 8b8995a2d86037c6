"""Numerics on bare arrays. Nothing here knows PyMC or labels."""
