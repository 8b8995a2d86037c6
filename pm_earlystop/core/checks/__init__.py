"""Judging a path: against modes, posterior draws, replicates and held-out rows."""
