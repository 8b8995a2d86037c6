"""Learning from a stream of rows, in constant memory."""

import json
import os
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Unpack

import numpy as np
import pandas as pd
import xarray as xr

from ..core.errors import ModelError
from ..core.linalg.matrices import Array, is_operator
from ..core.online.stream import MOST_TRACKED, StreamState
from ..model.predict.new_rows import NewRows
from ..model.predict.one_row import OneRow
from ..model.problem.reading import Reading
from ..results import tree
from ..results.labels import element_labels, storable, table, text
from .shared.job import Job
from .shared.runtime import public
from .shared.settings import Options, different_model, restored_options

STREAM_VERSION = 1
_SAME_METRIC = 1e-9  # Relative: above the rounding of another machine, below any real change.


class Stream:
    """Predict each row, then learn from it, by stochastic gradient descent.

    A rate that decays converges on a still stream, and forgets nothing. A constant floor under it
    gives the fit a finite memory, so that it follows drift. Results do not depend on how the
    stream is cut into chunks, and no step goes past the best fit to its own row.

    Parameters
    ----------
    model : pymc.Model, optional
        With one Normal, logistic, log-linear, softmax or hinge outcome, an affine predictor, and
        its inputs in ``pm.Data``. Its own rows are not learned from: they set only the held values.
    schedule : callable, optional
        From an array of row numbers, counted from 1, to rates in units of the prior's variance.
        By default each coefficient's rate is the inverse of its prior precision plus its
        information so far, which for a mean under a flat prior is 1/t.
    floor : "auto" or float
        ``"auto"`` runs twelve floors side by side, from none to one at which an update is as large
        as the row's whole residual, and predicts with whichever has done best lately.
    **options
        See `Options`.

    Examples
    --------
    >>> import pymc as pm
    >>> with pm.Model() as model:
    ...     y = pm.Normal("y", pm.Flat("mean"), 1.0, observed=pm.Data("seen", [0.0]))
    >>> stream = Stream(model, floor=0)
    >>> stream.update({"seen": [2.0, 4.0, 6.0]})["y"].values
    array([0., 2., 3.])
    >>> round(float(stream.estimate["mean"]), 9)
    4.0
    """

    def __init__(
        self,
        model: Any = None,
        *,
        schedule: Callable[[Array], Any] | None = None,
        floor: str | float = "auto",
        **options: Unpack[Options],
    ) -> None:
        self._set_up(model, schedule, floor, options)

    @public
    def _set_up(
        self, model: Any, schedule: Any, floor: Any, options: Options, known: Any = None
    ) -> None:
        if floor != "auto" and (isinstance(floor, str) or not 0 <= floor < np.inf):
            raise ModelError(f'floor must be "auto" or a number from 0 up; got {floor!r}.')
        if schedule is not None and not callable(schedule):
            raise ModelError("schedule must be a function of the row number, as lambda t: 1 / t.")
        self.schedule, self.floor = schedule, floor if floor == "auto" else float(floor)
        if options.get("focus") or options.get("free"):
            raise ModelError(
                "A stream has no stop to exempt a coefficient from. Drop focus and free."
            )
        self._job = Job.create(model, options | Options(free=False), known=known)
        reading, problem = self._job.reading, self._job.problem
        flat = [name for name in reading.roles.shrunk if reading.variables.priors[name].flat]
        self._state = StreamState.fresh(problem, reading.coordinates.mask(flat), self.floor)
        plain = problem.affine and not reading.coordinates.null
        if not plain or is_operator(problem.start.jacobian.shrunk):
            raise ModelError("A stream needs a predictor that is a matrix times the parameters.")
        name = problem.likelihood.blocks[0].name
        self._rows, self._name = NewRows(reading), storable(name)
        row = storable(reading.graph.dims.get(name, [None])[0] or "row")
        self._quick: OneRow | Literal[False] | None = None
        self._dims = row, f"{self._name}_class"

    @property
    def rows(self) -> int:
        """How many rows have been learned from."""
        return self._state.count

    @public
    def update(self, data: Mapping[str, Any]) -> xr.Dataset:
        """Learn from a chunk of rows, and return the mean predicted for each before it was seen.

        ``data`` maps ``pm.Data`` names to values. The outcome goes under the name of its
        ``pm.Data``, or under its own. A chunk that is refused leaves the stream as it was.
        """
        means = self._state.update(*self._rows.design(data), self.schedule, self.floor)
        return xr.Dataset({self._name: (self._dims[: means.ndim], means)})

    def step(self, row: Mapping[str, Any]) -> Any:
        """`update` for one row, with no row axis and no labels, which makes it far quicker.

        Returns the mean predicted before the row was seen: a float, or an array for classes.
        """
        quick = self._quick
        if quick and (entries := quick(row)) is not None and (outcome := quick.outcome(row)):
            return self._state.step(outcome, entries, self.schedule, self.floor)
        return self._slow_step(row)

    @public
    def _slow_step(self, row: Mapping[str, Any]) -> Any:
        keys = {*self._rows.row_keys, *self._rows.outcome_keys[0]}
        chunk = {key: _as_chunk(value) if key in keys else value for key, value in row.items()}
        means = self._state.update(*self._rows.design(chunk), self.schedule, self.floor)
        if self._quick is None:
            self._quick = OneRow.learned(self._rows, row) or False
        return means[0] if len(means) == 1 else means

    def _values(self, coordinates: Array) -> dict[str, Array]:
        """The free variables at the first few coordinates, or all, with the rest at zero."""
        whole = np.pad(coordinates, (0, self._state.units.size - coordinates.size))
        return self._job.reading.values(*np.split(whole, [self._job.problem.predictor.n_fitted]))

    @property
    def estimate(self) -> xr.Dataset:
        """The free variables now, and the Deterministics that do not depend on the rows."""
        reading = self._job.reading
        deterministics = reading.graph.deterministics
        by_row = [n for n, each in deterministics.items() if self._rows.depends_on_rows(each)]
        shown = reading.shown(self._values(self._state.leading))
        return self._job.label.dataset({name: shown[name] for name in shown if name not in by_row})

    @public
    def result(self) -> xr.DataTree:
        """The stream so far, for `plot_stream`, `summary`, `report` and `save`.

        The group ``stream`` has at most 512 bins of rows, with each one's predictive ``loss``,
        ``rate``, ``floor``, ``update_ratio`` (the size of an update over that of the weights it
        touches), effective ``memory`` in rows, and the first few coefficients. The loss leaves out
        terms that no prediction affects, and is the log loss for class labels.
        """
        reading, (stats, tracked) = self._job.reading, self._state.bins()
        names = reading.roles.moving
        every = [label for name in names for label in self._labels(name)[:MOST_TRACKED]]
        labels = every[: tracked.shape[1]]
        paths = np.zeros((len(tracked), len(labels)))
        for i, values in enumerate(map(self._values, tracked)):
            flat = np.concatenate([values[name].ravel()[:MOST_TRACKED] for name in names])
            paths[i] = flat[: len(labels)]
        group = table(stats, row=stats.pop("row"))
        coords = {"coefficient": text(labels)}
        group["coefficients"] = xr.DataArray(paths, coords, ("row", "coefficient"))
        groups = {"stream": group, "estimate": self.estimate}
        return self._job.result(groups, {"floor": self.floor}, status="streaming", rows=self.rows)

    def _labels(self, name: str) -> list[str]:
        """The labels of at least the first few elements of a free variable."""
        reading, label = self._job.reading, self._job.label
        if part := reading.graph.parts.get(name):
            (whole,) = label.dataset({part.shown_as: np.zeros(part.shape)}).data_vars.values()
            return np.array(element_labels(whole))[part.places.ravel()].tolist()
        (each,) = label.dataset({name: reading.variables.point[name]}).data_vars.values()
        return element_labels(each[(slice(MOST_TRACKED),) * each.ndim])

    def _metric(self) -> Array:
        """Numbers that change if the model's start or metric does."""
        frame = self._job.reading.frame
        zeros = frame.zeros()
        probes = map(frame.values, (zeros, {name: 1 + each for name, each in zeros.items()}))
        return np.concatenate([each[n].ravel() for each in probes for n in sorted(frame.roots)])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the state as NumPy arrays and JSON. An existing file is replaced atomically."""
        reading, settings = self._job.reading, self._job.settings
        own = {"floor": self.floor, "schedule": self.schedule is not None, "seed": settings.seed}
        header = settings.stored(reading.variables) | {"stream_version": STREAM_VERSION} | own
        known = {**reading.frame.known, **reading.variables.start}
        if wholes := reading.graph.whole_names(reading.graph.parts):
            shown = reading.shown(reading.variables.point | known)
            known |= {name: shown[name] for name in wholes}
        flat = reading.coordinates.flat_widths
        parts = {"state": vars(self._state), "known": known, "flat": flat}
        arrays = {f"{part}/{name}": each for part in parts for name, each in parts[part].items()}
        arrays |= {"geometry": self._metric(), "held": reading.held}
        with tree.replacing(path) as scratch, scratch.open("wb") as file:
            np.savez(file, settings=json.dumps(header), allow_pickle=False, **arrays)

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], model: Any = None, *, schedule: Any = None
    ) -> Stream:
        """Continue a saved stream, bit for bit. A ``schedule`` of your own must be given again."""
        try:
            with np.load(Path(path).expanduser(), allow_pickle=False) as file:
                arrays = dict(file)
            settings = json.loads(arrays["settings"].item())
            version = settings["stream_version"]
        except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
            raise ModelError(
                f"{path} is missing, truncated or not a saved stream: {error}"
            ) from error
        if version > STREAM_VERSION:
            raise ModelError(
                f"{path} has stream format {version}, and this pm_earlystop reads up to "
                f"{STREAM_VERSION}. Upgrade it."
            )
        if settings["schedule"] and schedule is None:
            raise ModelError(
                "This stream has a schedule, which no file holds. Pass it as schedule=."
            )
        state, known, flat = (
            {n.removeprefix(part): each for n, each in arrays.items() if n.startswith(part)}
            for part in ("state/", "known/", "flat/")
        )
        stream = cls.__new__(cls)
        options = restored_options(settings, known, known, settings["seed"])
        stream._set_up(model, schedule, settings["floor"], options, known)
        if "general" not in settings and options["shrink"] is None:
            options["shrink"] = _shrunk_before_roles_by_element(stream._job.reading, state["units"])
            stream._set_up(model, schedule, settings["floor"], options, known)
        problems = stream._job.reading.problems.changed(flat)
        reading = Reading(problems, arrays["held"], stream._job.problem)
        stream._job, stream._rows = replace(stream._job, reading=reading), NewRows(reading)
        same_shape = state["weights"].shape == stream._state.weights.shape
        if not (same_shape and np.allclose(stream._metric(), arrays["geometry"], _SAME_METRIC, 0)):
            raise different_model("its variables or priors differ from the saved stream's")
        stream._state = StreamState(**state)
        return stream


def _as_chunk(value: Any) -> Any:
    """One row's value with a row axis. A Series keeps its labels."""
    return value.to_frame().T if isinstance(value, pd.Series) else np.asarray(value)[None]


def _shrunk_before_roles_by_element(reading: Reading, units: Array) -> list[str]:
    """The variables that a stream shrank, if it was saved when only whole ones had roles.

    The file does not name them, but its fitted weights come first and alone have units but 1.
    """
    roles, graph, priors = reading.roles, reading.graph, reading.variables.priors
    left = np.flatnonzero(units != 1).max(initial=-1) + 1
    width, fitted = reading.problem.likelihood.blocks[0].width, []
    whole = (name for name in roles.moving if name not in graph.parts)
    for name in sorted(whole, key=lambda name: (name not in roles.fitted, priors[name].size)):
        # One that overlaps an intercept has a weight fewer.
        size = priors[name].size
        if (
            (size <= width or left > 0)
            if name in roles.fitted
            else left > 0 and size - left in (0, 1)
        ):
            fitted.append(name)
            left -= size
    return graph.whole_names(name for name in roles.moving if name not in fitted)
