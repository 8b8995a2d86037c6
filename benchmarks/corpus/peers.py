"""PyMC's own ways to a mode and to draws, as calls to be timed."""

import signal
from functools import partial
from time import perf_counter

import numpy as np
import pymc as pm

PATIENCE = {"fit": 10, "study": 45}  # Seconds. A peer that takes longer is counted as taking these.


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


def peer_seconds(model, verb):
    """The time of a second call of the quickest peer of ``verb``, or NaN if all fail."""
    if verb == "study":
        _seconds(partial(sample, model, tune=10, draws=10), PATIENCE[verb])
        return _seconds(partial(sample, model), PATIENCE[verb])
    times = [_seconds(call, PATIENCE[verb]) for call in 2 * [*find_map(model).values()]]
    return np.fmin.reduce(times)


def _seconds(call, patience):
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    began = perf_counter()
    try:
        signal.alarm(patience)
        call()
    except KeyboardInterrupt:
        if perf_counter() - began < patience:
            raise
    except Exception:
        return np.nan
    finally:
        signal.alarm(0)
    return min(perf_counter() - began, patience)
