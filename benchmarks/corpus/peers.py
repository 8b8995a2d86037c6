"""PyMC's own ways to a mode and to draws, as calls to be timed."""

from functools import partial

import pymc as pm


def find_map(model):
    """Uncompiled and compiled: which is quicker depends on the model."""

    def search(mode):
        options = {"compile_kwargs": {"mode": mode}, "return_inferencedata": False}
        return pm.find_MAP(model=model, progressbar=False, random_seed=0, **options)

    return {f"`pm.find_MAP`, {mode}": partial(search, mode) for mode in ("FAST_COMPILE", "NUMBA")}


def sample(model, **options):
    """Four chains of nutpie, one after another."""
    options |= {"chains": 4, "cores": 1, "random_seed": 1, "progressbar": False}
    return pm.sample(model=model, nuts_sampler="nutpie", **options)
