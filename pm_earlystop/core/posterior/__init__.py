"""Every way of drawing from a posterior, with its diagnostics."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

import numpy as np

from ..errors import ModelError
from ..problem.problem import Progress
from . import chains, exact, laplace, reweighted
from .draws import Posterior
from .route import Request, Route, Target

ROUTES: Sequence[Route] = (exact.Exact(), reweighted.Reweighted(), laplace.Laplace(), chains.NUTS())
"""Cheapest first."""


class UnreachableError(ModelError):
    """The route that was asked for does not serve this posterior."""


def draw_posterior(
    target: Target,
    chosen: Route | str | None,
    draws: int | None,
    rng: np.random.Generator,
    progress: Callable[[], AbstractContextManager[Progress]],
) -> Posterior | None:
    """Draws by the ``chosen`` route, or else by the first that passes its diagnostics, if any."""
    named = [route for route in ROUTES if chosen in (None, route.name)]
    routes = [chosen] if isinstance(chosen, Route) else named
    if not routes:
        names = [route.name for route in ROUTES]
        raise ModelError(f"posterior must be a DataTree or one of {names}; got {chosen!r}.")
    posterior = None
    for route in (each for each in routes if each.applies(target)):
        with progress() as advance:
            request = Request(route.count(target, draws), rng, advance, chosen is not None)
            posterior = route.draw(target, request) or posterior
        if posterior and not posterior.failure:
            break
    if posterior is None and chosen is not None:
        raise UnreachableError(
            f"posterior={chosen!r} cannot reach this model. Omit it, or pass draws."
        )
    return posterior
