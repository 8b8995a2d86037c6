"""The group ``entries``: the order in which the effects of a sparse path leave their start."""

import numpy as np
import xarray as xr

from ...core.geometry.sparse.geometry import SparseProblem
from ...core.path.driver import Path
from ...results.labels import element_labels, storable, table, text
from .labeller import Labeller


def entries_group(label: Labeller, path: Path) -> dict[str, xr.Dataset]:
    reading, problem = label.reading, label.reading.problem
    if not isinstance(problem, SparseProblem):
        return {}
    places, iterations = problem.entries(path.iterates)
    owners = [reading.coordinates.owner(place) for place in places]
    shown = {name: storable(reading.effect_name(name)) for name, _ in owners}
    labels = {name: element_labels(label.start[each]) for name, each in shown.items()}
    parts = reading.graph.parts
    indices = [int(parts[name].places[i]) if name in parts else i for name, i in owners]
    elements = text([labels[name][i] for (name, _), i in zip(owners, indices, strict=True)])
    columns = {"iteration": iterations, "place": np.array(indices, int)}
    return {
        "entries": table(columns | {"name": text([shown[n] for n, _ in owners])}, element=elements)
    }
