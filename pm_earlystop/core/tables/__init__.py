"""Fitting the cells of a table to its margins."""
