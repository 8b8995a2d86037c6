"""The group ``priors``: each prior as written, beside the one that a stop amounts to."""

from typing import NamedTuple

import numpy as np
import xarray as xr

from ...core.linalg.matrices import Array
from ...model.priors.wording import number, written
from ...model.problem.reading import Reading
from ...model.scale.spreads import spread
from ...results.labels import storable, table, text
from .labeller import Labeller


class _Row(NamedTuple):
    """For a vector, the numbers are medians over its elements."""

    written: str
    implied: str
    center: float = np.nan
    written_sd: float = np.nan
    implied_sd: float = np.nan


def priors_group(label: Labeller, scale: float) -> xr.Dataset:
    reading, exempt, rows = label.reading, label.reading.problems.exempt, {}
    roles, variables, elements = reading.roles, reading.variables, label.exempt_labels
    width = reading.problem.geometry.width(reading.problem, scale)
    for name, prior in variables.priors.items():
        words, whole = written(prior, variables.prior_point), storable(reading.graph.label(name))
        if name in reading.effects:
            words += f", scaled by {', '.join(sorted(roles.scales[name] - prior.parents))}"
        if name not in roles.moving:
            rows[whole] = _Row(words, f"fixed at {number(reading.frame.known[name])}")
            continue
        own = [(i, *each[1:]) for i, each in enumerate(elements) if each[0] == name]
        common = np.ones(prior.size, bool)
        widths = np.full(prior.size, width if name in roles.shrunk else 1.0)
        for i, index, _ in own:
            widths[index], common[index] = 1.0 if np.isnan(exempt.z[i]) else exempt.widths[i], False
        numbers = _numbers(reading, name, widths)
        if not common.any() and all(np.isnan(exempt.z[i]) for i, _, _ in own):
            rows[whole] = _row(words, "as written", numbers)
            continue
        if common.any():
            rest = numbers[:, common] if own and numbers.shape[1] == common.size else numbers
            rows[whole] = _row(words, _implied(reading, name, rest), rest)
            if name in roles.fitted:
                rows[whole] = rows[whole]._replace(implied="flat", implied_sd=np.inf)
        for i, index, element in own:
            part = numbers[:, [index]]
            implied = "as written" if np.isnan(exempt.z[i]) else _implied(reading, name, part)
            rows[element] = _row(words, implied, part)
    columns = dict(zip(_Row._fields, zip(*rows.values(), strict=True), strict=True))
    return table(columns, variable=text(list(rows)))


def _numbers(reading: Reading, name: str, widths: Array) -> Array:
    """In rows, each element's start, its sd as written, and its sd at those ``widths``."""
    center, sd = spread(reading, name, widths)
    if reading.variables.priors[name].flat or reading.problem.geometry.name == "entropy":
        own = np.inf if reading.variables.priors[name].flat else np.nan
        return np.stack([center, np.full(sd.size, own), sd])
    return np.stack([center, spread(reading, name, np.ones(widths.size))[1], sd])


def _row(words: str, implied: str, numbers: Array) -> _Row:
    return _Row(words, implied, *np.median(numbers, axis=1))


def _implied(reading: Reading, name: str, numbers: Array) -> str:
    prior, center, sd = reading.variables.priors[name], number(numbers[0]), number(numbers[2])
    if reading.problem.geometry.name == "normal" and prior.free.transform is None:
        return f"Normal({center}, {sd})" + ", correlated as written" * (not prior.elementwise)
    if reading.problem.geometry.name == "sparse" and name in reading.roles.sparse:
        return f"sparse about {center}, with 68% of {reading.effect_name(name)} within {sd} of that"
    return f"centred at {center}, with an sd near {sd}"
