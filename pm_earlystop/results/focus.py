"""The variables and elements that an analysis is about, found by their labels."""

from collections.abc import Sequence
from difflib import get_close_matches
from typing import Any

import numpy as np
import xarray as xr

from ..core.errors import ModelError
from ..core.linalg.matrices import Array
from .labels import belongs, element_labels, storable
from .tree import settings_of


def as_focus(focus: Any) -> list[str]:
    labels = [focus] if isinstance(focus, str) else [] if focus is None else focus
    if not np.iterable(labels) or not all(isinstance(each, str) for each in labels):
        raise ModelError(f'focus must be names, as in ["treat", "b[age]"]; got {focus!r}.')
    return [str(each) for each in labels]


def selected(point: xr.Dataset, focus: Sequence[str], argument: str = "focus") -> dict[str, Array]:
    """By variable, in the order given, the places of the ``focus`` among its flattened elements."""
    places: dict[str, list[int]] = {}
    for label in map(storable, focus):
        if label in point.data_vars:
            name, own = label, list(range(point[label].size))
        else:
            name, own = _element(point, label, argument)
        places.setdefault(name, []).extend(own)
    return {name: np.array(list(dict.fromkeys(each)), int) for name, each in places.items()}


def focus_of(dt: xr.DataTree) -> dict[str, Array]:
    return selected(dt["estimate"].to_dataset(), settings_of(dt).get("focus") or ())


def effects_of(dt: xr.DataTree) -> dict[str, str]:
    """For each non-centred sparse block, the Deterministic that holds its coefficients."""
    return dict(settings_of(dt).get("effects", {}))


def variable_of(point: xr.Dataset, label: str) -> str:
    """The variable to which an element's label belongs, or else the label."""
    owners = (str(name) for name in point.data_vars if belongs(label, str(name)))
    return max(owners, key=len, default=label)


def _element(point: xr.Dataset, label: str, argument: str) -> tuple[str, list[int]]:
    choices = [str(name) for name in point.data_vars]
    if (name := variable_of(point, label)) in choices:
        choices, wanted = element_labels(point[name]), label.replace(", ", ",")
        positions = element_labels(point[name].drop_vars(point[name].coords))
        for labels in (choices, positions):
            if found := [i for i, each in enumerate(labels) if each.replace(", ", ",") == wanted]:
                return name, found
    close = get_close_matches(label, choices, 1) or choices
    raise ModelError(
        f"{argument} names `{label}`, which is no variable, element or Deterministic of the model. "
        f"Did you mean `{close[0]}`?"
    )
