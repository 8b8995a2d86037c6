"""What follows from each draw: log priors, likelihoods, and variables that no data depend on."""

from collections.abc import Iterator

import numpy as np

from ...core.linalg.matrices import Array
from ...core.posterior.draws import Posterior
from ...core.problem.likelihood import Likelihood
from ..graph.named_dims import log_density_of
from ..priors.frame import rows_of
from ..private import find_rng_nodes
from ..problem.reading import Reading
from ..tape.tape import Tape


def log_priors(reading: Reading, posterior: Posterior) -> dict[str, Array]:
    """The log prior as written of each variable, by element where PyMC's is."""
    graph, priors = reading.graph, reading.variables.priors.values()
    terms = (
        p.log_prior if p.potentials else log_density_of(p.free.rv, p.free.value) for p in priors
    )
    tape = graph.tape(terms)
    columns = zip(*(tape(graph.by_input(row)) for row in rows_of(posterior.values)), strict=True)
    logs: dict[str, Array] = {}
    for prior, each in zip(priors, map(np.stack, columns), strict=True):
        if part := graph.parts.get(prior.name):
            whole = np.zeros((posterior.count, int(np.prod(part.shape))))
            flat = each.reshape(posterior.count, -1)
            whole[:, part.places[: flat.shape[1]]] = flat
            each = whole.reshape(-1, *part.shape)
        logs[graph.shown_name(prior.name)] = logs.get(graph.shown_name(prior.name), 0.0) + each
    return logs


def likelihoods(reading: Reading, posterior: Posterior) -> Iterator[tuple[Likelihood, Array]]:
    """The likelihood and the predictor under each draw."""
    tapes, fixed = reading.coordinates.tapes, Likelihood(reading.problem.likelihood.blocks)
    for values in rows_of(posterior.values):
        yield tapes.likelihood(values) if reading.held.size else fixed, tapes.eta(values)


def completed(reading: Reading, posterior: Posterior, rng: np.random.Generator) -> dict[str, Array]:
    """The draws, with each variable that nothing observed depends on drawn from its prior.

    One whose prior cannot be drawn from is left out, and so are those that depend on it.
    """
    graph, variables = reading.graph, reading.variables
    values = {name: each for name, each in posterior.values.items() if name not in variables.unused}
    for name in variables.unused:
        rv = graph.free[name].rv
        if name in variables.attached or not graph.reaching([rv]) <= values.keys():
            continue
        generators = find_rng_nodes([rv])
        tape = Tape([rv], [*generators, *graph.inputs])
        try:
            draws = [
                tape(
                    graph.by_input({**variables.point, **row})
                    | dict(zip(generators, rng.spawn(len(generators)), strict=True))
                )[0]
                for row in rows_of(values)
            ]
        except NotImplementedError:
            continue
        values[name] = np.stack(draws)
    return values
