"""The widths of centred priors, in their variables' own units."""

import numpy as np

from ...core.geometry.entropy import Entropy
from ...core.linalg.matrices import Array, random_signs, times
from ..problem.reading import Reading

_PROBES = 64  # Where elements are tied together: their typical width then errs by a few percent.


def spread(reading: Reading, name: str, widths: Array) -> tuple[Array, Array]:
    """A moving variable's start, and half the range that ``widths`` of its coordinates span.

    Bambi's offsets, and those of a sparse block, are taken as the effects that they make.
    """
    prior, graph, frame = reading.variables.priors[name], reading.graph, reading.frame
    if isinstance(geometry := reading.problem.geometry, Entropy):
        part = reading.coordinates.shrunk_slices[name]
        return geometry.center[part], widths * np.sqrt(geometry.center / geometry.weights)[part]
    root, start = frame.roots[name], frame.values(frame.zeros())
    origin = frame.unconstrained(name, np.zeros(root.shape[1]), start)
    alone = prior.elementwise and prior.shape == start[name].shape
    signs = np.ones((1, prior.size)) if alone else random_signs(0, _PROBES, prior.size)
    steps = times(root, np.pad(signs * widths, ((0, 0), (0, root.shape[1] - prior.size))))
    offset = name in graph.hidden and name not in graph.parts and name in reading.roles.own_scale
    offset |= name in reading.effects
    effect = graph.tape([graph.deterministics[reading.effect_name(name)]]) if offset else None

    def shown(step: Array) -> Array:
        value = prior.backward(np.asarray(origin + step.reshape(prior.shape)), start)
        return np.ravel(effect(graph.by_input(start | {name: value}))[0] if effect else value)

    halves = [(shown(step) - shown(-step)) / 2 for step in steps]
    return shown(0 * steps[0]), np.sqrt(np.mean(np.square(halves), axis=0))
