"""Plots of finished results, on any ArviZ backend."""
