"""Optimisers: the maximum likelihood, posterior modes, and marginal modes."""
