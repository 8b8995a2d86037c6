"""Reading each term of the likelihood as one of the three kinds of outcome."""

from collections.abc import Sequence

import numpy as np

from ...core.errors import ModelError
from ..graph.graph import ModelGraph
from ..tape.tape import evaluate
from .family import FamilyOutcome
from .forms import read_form
from .locations import locations_of, potential_locations
from .outcome import DensityOutcome, Outcome, PotentialOutcome


def read_outcomes(graph: ModelGraph, potentials: Sequence[str]) -> list[Outcome]:
    outcomes: list[Outcome] = []
    for name, observed in graph.observed.items():
        data, rv = evaluate(observed.data), observed.rv
        if not np.isfinite(data).all():
            raise ModelError(
                f"`{name}` has outcomes that are infinite or NaN. Drop those rows, or pass the "
                "array straight to observed= so that PyMC treats NaN as missing."
            )
        if data.size and (form := read_form(rv)):
            outcomes.append(FamilyOutcome(name, [form.mean], rv, data, form, form.link))
        elif data.size:
            locations = locations_of(graph, rv, data)
            outcomes.append(DensityOutcome(name, locations, rv, data, observed.joint))
    for name in potentials:
        term = graph.potentials[name]
        outcomes.append(PotentialOutcome(name, potential_locations(graph, term), term))
    if not outcomes:
        raise ModelError("The model has no observed variable to fit. Pass data with observed=.")
    return outcomes
