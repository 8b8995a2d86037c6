"""Named alternative priors: the user's, or a standard set for the focus."""

from collections.abc import Iterator, Mapping
from statistics import NormalDist
from typing import Any

import numpy as np
import xarray as xr

from ...core.errors import ModelError
from ...core.linalg.matrices import Array
from ...model.alternatives.edits import Edit, Replacement
from ...model.alternatives.given import replacements
from ...model.alternatives.targets import Priors
from ...model.priors.wording import described
from ...model.roles.variables import Variables
from ...results.focus import selected
from ...results.labels import Labels, storable, text
from ...results.tipping import AS_WRITTEN, NEARBY, SCEPTICAL
from .parts import Part, Row, Task, blank
from .pool import Change, Pool, Source

_MOST = 1000  # Alternatives: fifty times what a supplement has.
_DOUBT = 0.05  # The chance that a sceptic gives to an effect beyond the one that was found.
_LEAST_EFFECT = 2.0  # In posterior sds: a sceptical prior is not narrowed to match a null result.


def given_alternatives(variables: Variables, priors: Any) -> dict[str, Change]:
    """``priors`` as changes, refusing any that the model cannot take."""
    example = '{"sceptical": {"treat": pm.Normal.dist(0, 0.2)}}'
    nested = isinstance(priors, Mapping) and all(isinstance(v, Mapping) for v in priors.values())
    if not nested or len(priors) > _MOST:
        raise ModelError(f"priors must name up to {_MOST:,} alternatives, as in {example}.")
    if AS_WRITTEN in priors:
        raise ModelError(f"priors may not name an alternative {AS_WRITTEN!r}. Rename it.")
    graph, changes = variables.graph, dict[str, Change]()
    shown = {graph.shown_name(name): value for name, value in variables.point.items()}
    point = Labels(graph.dims, graph.coords).dataset(shown)
    names = {storable(name): name for name in shown}
    for label, own in priors.items():
        change: list[Edit] = []
        for target, prior in own.items():
            where, name, places = f"priors[{label!r}]", str(target), None
            if name not in shown and name.endswith("]"):
                ((name, places),) = selected(point, [name], where).items()
            change += replacements(variables, names.get(name, name), places, prior, where)
        _refuse_overlaps(change, label)
        changes[str(label)] = change
    return changes


def _refuse_overlaps(change: Change, label: Any) -> None:
    for name in {edit.name for edit in change}:
        places = [edit.places for edit in change if edit.name == name]
        parts = [place for each in places if each is not None for place in each]
        if len(places) > 1 and (len(set(parts)) < len(parts) or any(p is None for p in places)):
            raise ModelError(
                f"priors[{label!r}] gives `{name}` two priors. Keep one for each element."
            )


def focus_places(priors: Priors, focus: Mapping[str, Array]) -> dict[str, Array]:
    """The coefficients in the ``focus`` that have top-level priors, by free variable."""
    graph, moving = priors.variables.graph, priors.reading.roles.moving
    names = dict.fromkeys(priors.whole(name)[0] for name in moving)
    own = {storable(name): name for name in names if name in priors.top_level}
    return {
        own[n]: places for n, places in focus.items() if n in own and own[n] not in graph.hidden
    }


def standard_alternatives(base: Source, focus: Mapping[str, Array]) -> dict[str, Change]:
    """For the focus or, without one, for all the coefficients."""
    priors, variants = base.priors, base.priors.variants
    chosen = focus or priors.coefficients

    changes = {
        "wider": priors.stretching(chosen, NEARBY),
        "narrower": priors.stretching(chosen, 1 / NEARBY),
        "heavier-tailed": list(filter(None, (variants[n].heavier(at) for n, at in chosen.items()))),
        SCEPTICAL: list(_sceptical(base, focus)),
        "wider hyperpriors": priors.stretching(priors.hyperpriors, NEARBY),
        "narrower hyperpriors": priors.stretching(priors.hyperpriors, 1 / NEARBY),
    }
    return {label: change for label, change in changes.items() if change}


def _sceptical(base: Source, focus: Mapping[str, Array]) -> Iterator[Replacement]:
    """Centred at zero, as by Spiegelhalter, Freedman and Parmar (1994)."""
    for name, places in focus.items():
        if law := base.priors.variants[name].normal(places):
            draws = base.values[name].reshape(base.posterior.count, -1)[:, places]
            effect = np.maximum(np.abs(draws.mean(axis=0)), _LEAST_EFFECT * draws.std(axis=0))
            sd = effect[np.argsort(places)] / NormalDist().inv_cdf(1 - _DOUBT)
            yield Replacement(law, [0.0, sd.reshape(law.inputs[1].type.shape)])


def by_alternative(base: Source, changes: Mapping[str, Change]) -> Part:
    changes = {AS_WRITTEN: (), **changes}

    def task(change: Change) -> Task:
        def work(pool: Pool) -> Row:
            found, rows = pool.under(change), base.reading.problem.likelihood.rows
            terms, gaps = found.elpd, found.elpd - base.unweighted.elpd
            row = found.row | found.source.sample.errors(found.weights.values, found.row)
            row |= {"elpd_loo": rows * terms.mean(), "elpd_difference": rows * gaps.mean()}
            return row | {"elpd_difference_se": rows * gaps.std() / np.sqrt(gaps.size)}

        return Task(work)

    def group(results: list[Any]) -> xr.Dataset | None:
        if (first := results[0]) is None:
            return None
        table = base.wanted.table(
            [each or blank(first) for each in results], prior=text(list(changes))
        )
        words = ["; ".join(map(_in_words, change)) for change in changes.values()]
        return table.assign(change=("prior", text(words)))

    return Part([task(each) for each in changes.values()], group)


def _in_words(edit: Edit) -> str:
    assert isinstance(edit, Replacement)
    variables = edit.law.variables
    name = variables.graph.shown_name(edit.name) + (" in part" if edit.places is not None else "")
    return f"{name} ~ {described(variables.graph, edit.rv, variables.prior_point)}"
