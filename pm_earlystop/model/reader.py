"""Reading a user's model, through stages of which none changes an earlier one."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pymc as pm

from ..core.errors import ModelError
from .geometries import GEOMETRIES
from .geometries.prior import CenteredPrior
from .graph.bambi import bambi_graph, is_bambi
from .graph.copying import copy_model
from .graph.graph import ModelGraph, OpaqueGraph
from .problem.data_checks import check_data
from .problem.reading import Reading
from .roles.variables import read_variables

_LOG = logging.getLogger(__name__)
_GENERAL = (
    "Our own reading of this model did not agree with PyMC's, so it was fitted through PyMC's "
    "log-density and gradient alone. That is slower, and has no chi-squared or replicates."
)


def graph_of(model: Any) -> ModelGraph:
    """The graph of a PyMC or Bambi model, or of the enclosing ``with`` block's."""
    if isinstance(model, ModelGraph):
        return model
    if is_bambi(model):
        return bambi_graph(model)
    if model is None:
        model = pm.Model.get_context(error_if_none=False)
        if model is None:
            raise ModelError("No model was given. Pass one, or call this inside `with model:`.")
    if not isinstance(model, pm.model.core.BaseModel):
        raise ModelError(f"Expected a PyMC or Bambi model, not a {type(model).__name__}.")
    return copy_model(model)


def read(
    model: Any,
    geometry: str | None = "normal",
    *,
    start: Mapping[str, Any] | None = None,
    shrink: Sequence[str] | str | None = None,
    held: Mapping[str, Any] | None = None,
    potentials: str | Mapping[str, str] | None = None,
    seed: int = 0,
    known: Mapping[str, Any] | None = None,
) -> Reading:
    """The graph, variables, roles, coordinates, held values and problem of ``model``.

    With no ``geometry``, the model decides. ``known`` values of held variables are not estimated.
    Where our reading fails or is not PyMC's, the model is read again by the general route.
    """

    def reading_of(graph: ModelGraph) -> Reading:
        variables = read_variables(graph, start, held, potentials)
        check_data(variables)
        for prior in () if geometry else GEOMETRIES.values():
            if reading := prior.read_by_default(variables, shrink, seed, known):
                return reading
        return GEOMETRIES[geometry or "normal"].read(variables, shrink, seed, known)

    graph = graph_of(model)
    if not isinstance(graph, OpaqueGraph):
        try:
            return reading_of(graph)
        except ModelError, MemoryError:
            raise
        except Exception:
            _LOG.debug("Reading the model by the general route", exc_info=True)
    reading = reading_of(OpaqueGraph.of(graph))
    return replace(reading, notes=[_GENERAL, *reading.notes])


def prior_of(reading: Reading) -> CenteredPrior:
    return GEOMETRIES[reading.problem.geometry.name]
