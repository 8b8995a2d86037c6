"""Observation families: each states its log-density, score, Fisher weight and sampler once."""
