"""The map of a focus coefficient's posterior over the centre and width of a normal prior."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from ...core.checks.tipping import MarginalLikelihood, probes
from ...core.linalg.matrices import Array
from ...model.alternatives.edits import Law, Replacement
from ...results.labels import element_labels, storable, text
from ...results.tipping import AS_WRITTEN
from .parts import Part, Task
from .pool import Change, Pool, Source

_MOST_ELEMENTS = 3  # Each costs a few refits.
_CENTERS, _WIDTHS = 41, 40  # Enough for smooth contours.
_SPAN = (-0.5, 1.25)  # Of the centres, in posterior means,
_LEAST_SPAN = 2.5  # and at least this many sds either side of zero.
_NARROWEST, _WIDEST = 0.15, 4.0  # The widths, in posterior sds and in the centres' reach.
_MARKED = (0.16, 0.5, 0.84)  # A named prior is shown at its median and half its central 68%.


def by_center_and_width(
    base: Source, focus: Mapping[str, Array], named: Mapping[str, Change]
) -> Part:
    chosen = [(name, place) for name, places in focus.items() for place in places]
    laws = (
        (base.priors.variants[n].normal(np.array([at])), at) for n, at in chosen[:_MOST_ELEMENTS]
    )
    elements = [(law, place) for law, place in laws if law]

    def group(results: list[Any]) -> xr.Dataset | None:
        maps = [
            _labelled(base, law.name, place, each, named)
            for (law, place), each in zip(elements, results, strict=True)
            if each is not None
        ]
        return xr.concat(maps, "element") if maps else None

    return Part([_probing(base, *each) for each in elements], group)


def _column(source: Source, name: str, place: int) -> Array:
    return source.values[name].reshape(source.posterior.count, -1)[:, place]


def _probing(base: Source, law: Law, place: int) -> Task:
    def work(pool: Pool) -> MarginalLikelihood | None:
        draws = _column(base, law.name, place)
        (centers, width), means = probes(draws.mean(), draws.std()), []
        for center in centers:
            found = pool.under([Replacement(law, [center, width])])
            if found.source.posterior.failure:
                return None
            means.append(found.weights.values @ _column(found.source, law.name, place))
        return MarginalLikelihood(centers, width, np.array(means))

    return Task(work)


def _labelled(
    base: Source, name: str, place: int, likelihood: MarginalLikelihood, named: Mapping[str, Change]
) -> xr.Dataset:
    draws, tipping = _column(base, name, place), likelihood.sceptical_width()
    marks = {AS_WRITTEN: _mark(base, name, place, ())}
    marks |= {label: _mark(base, name, place, change) for label, change in named.items()}
    center, width = np.transpose(list(marks.values()))
    ends = np.r_[
        draws.mean() * np.array(_SPAN), _LEAST_SPAN * draws.std() * np.array([-1, 1]), center
    ]
    centers = np.linspace(np.nanmin(ends), np.nanmax(ends), _CENTERS)
    ends = np.r_[_NARROWEST * draws.std(), tipping / 2, _WIDEST * np.abs(centers).max(), width]
    widths = np.geomspace(np.nanmin(ends), np.nanmax(ends), _WIDTHS)
    cells = likelihood.posterior(centers[:, None], widths)
    worth = base.reading.problem.likelihood.rows / (likelihood.information * tipping**2)
    columns: dict[str, Any] = {key: (("center_step", "width_step"), v) for key, v in cells.items()}
    columns |= {"center": ("center_step", centers), "width": ("width_step", widths)}
    columns |= {"sceptical_width": tipping, "sceptical_rows": worth}
    columns |= {"prior_center": ("prior", center), "prior_width": ("prior", width)}
    label = element_labels(base.wanted.label.start[storable(name)])[place]
    return xr.Dataset(columns, {"prior": text(list(marks))}).expand_dims(element=text([label]))


def _mark(base: Source, name: str, place: int, change: Change) -> tuple[float, float]:
    """The centre and width of the element's prior, as written or if the ``change`` sets it."""
    own = [e for e in change if e.name == name and (e.places is None or place in e.places)]
    if change and not own:
        return np.nan, np.nan
    variables = base.priors.variables
    rv, index = variables.graph.free[name].rv, place
    if own and isinstance(edit := own[0], Replacement):
        rv, index = edit.rv, place if edit.places is None else list(edit.places).index(place)
    low, median, high = base.priors.quantiles(rv, _MARKED)[:, index]
    return median, (high - low) / 2
