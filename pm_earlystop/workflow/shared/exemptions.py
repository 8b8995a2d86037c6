"""The options ``focus`` and ``free``: what leaves the common scale, and how a result stores it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from ...core.errors import ModelError
from ...core.problem.exempt import Exempt
from ...model.problem.reading import Reading
from ...model.scale.focus import focused
from ...results import tree
from ...results.focus import as_focus, selected
from ...results.labels import storable
from .labeller import Labeller
from .settings import Options, stored_values

_SAME_HELD = 0.01  # On their unconstrained scale.
_COLUMNS = ("center", "width", "z")


def checked(options: Options) -> Options:
    """The options with ``focus`` as a list: that of any result given as ``free``, by default."""
    free, focus = options.get("free"), options.get("focus")
    if isinstance(free, xr.DataTree):
        tree.require(free)
        focus = tree.settings_of(free).get("focus") if focus is None else focus
    elif not isinstance(free, bool | np.bool_ | None):
        raise ModelError(f"free must be None, True, False or an earlier result; got {free!r}.")
    return options | Options(focus=as_focus(focus))


def with_exemptions(reading: Reading, options: Options) -> Reading:
    """The reading under the focus, and with whatever an earlier result freed."""
    focus, earlier, places = as_focus(options.get("focus")), options.get("free"), {}
    if focus:
        point = reading.shown(reading.variables.point)
        found = selected(Labeller(reading).dataset(point), focus)
        places = {name: found[storable(name)] for name in point if storable(name) in found}
    if not isinstance(earlier, xr.DataTree):
        return focused(reading, places)
    settings = tree.settings_of(earlier)
    exempt = _restored(reading, settings.get("exempt", ()))
    if focus != settings.get("focus", []):
        own = focused(reading, places).problems.exempt
        exempt = own + exempt[~np.isnan(exempt.z) & ~np.isin(exempt.places, own.places)]
    if not len(exempt):
        return reading
    again = reading.exempting(exempt, rescaled=False)
    if reading.known or not reading.held.size:
        return again
    # The earlier search ended elsewhere within its tolerance, and the path follows its end.
    stored = stored_values(earlier["start"], reading.graph)
    if not np.allclose(reading.coordinates.held_vector(stored), again.held, 0, _SAME_HELD):
        return again
    known = {name: stored[name] for name in reading.roles.estimated}
    return replace(replace(reading, known=known).exempting(exempt, rescaled=False), known={})


def stored_exemptions(reading: Reading) -> list[dict[str, Any]]:
    """Each exempt coordinate with its prior, in whitened units, as JSON."""
    exempt, rows = reading.problems.exempt, []
    for place, *numbers in zip(exempt.places, exempt.centers, exempt.widths, exempt.z, strict=True):
        name, index = reading.coordinates.owner(place)
        values = (None if np.isnan(each) else float(each) for each in numbers)
        rows.append({"variable": name, "index": index, **dict(zip(_COLUMNS, values, strict=True))})
    return rows


def _restored(reading: Reading, rows: Sequence[Mapping[str, Any]]) -> Exempt:
    priors, places = reading.variables.priors, []
    for name, index in ((row["variable"], row["index"]) for row in rows):
        if name not in reading.roles.moving or index >= priors[name].size:
            raise ModelError(
                f"The earlier result treats `{name}` apart, and this model has no such "
                "coefficient. Pass the model that made it, or leave free out."
            )
        places.append(reading.coordinates.places(name, np.array(index)))
    columns = (np.array([row[key] for row in rows], float) for key in _COLUMNS)
    return Exempt(np.array(places, int), *columns)
