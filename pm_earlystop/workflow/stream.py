"""Learning from a stream of rows, in constant memory."""

import json
import os
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import xarray as xr

from ..core.errors import ModelError
from ..core.linalg import matrices
from ..core.linalg.matrices import Array
from ..core.online import rows
from ..model.predict.new_rows import NewRows
from ..model.problem.reading import Reading
from ..results import tree
from ..results.labels import element_labels, storable, table, text
from .shared import choices
from .shared.job import Job, Options, different_model
from .shared.runtime import public

STREAM_VERSION = 1
_BINS = 512
_TRACKED = 12
_SUMS = ("loss", "rate", "floor", "update_ratio")
_AUTO_FLOORS = np.append(0.0, np.geomspace(3e-4, 3.0, 11))
_NO_RATES = np.zeros(0)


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
            raise ModelError(
                f'floor must be "auto" or a number that is not negative; got {floor!r}.'
            )
        if schedule is not None and not callable(schedule):
            raise ModelError(
                "schedule must be a function of the row number, such as lambda t: 1 / t."
            )
        self.schedule, self.floor = schedule, floor if floor == "auto" else float(floor)
        self._job = job = Job.create(model, options, estimated=known)
        reading, problem = job.reading, job.reading.problem
        block = rows.only_block(problem.likelihood)
        rows.outcomes(block, problem.start.eta)
        if (
            not problem.affine
            or reading.coordinates.null
            or matrices.is_operator(problem.start.jacobian.shrunk)
        ):
            raise ModelError(
                "A stream needs a predictor that is a dense or sparse matrix times the parameters."
            )
        self._rows, self._name = NewRows(reading), storable(block.name)
        dims = reading.graph.dims.get(block.name, ())
        self._dims = (storable(dims[0] or "row") if dims else "row", f"{self._name}_class")
        fitted = problem.start.jacobian.fitted
        noise = 1.0 if block.family.discrete else np.mean(problem.start.information.root**2)
        flat = reading.coordinates.mask(
            [n for n in reading.roles.shrunk if reading.variables.priors[n].flat]
        )
        learners = _AUTO_FLOORS.size if floor == "auto" else 1
        self._state = {
            # An intercept has no prior to set its unit, so one row's information does.
            "units": np.concatenate(
                [(noise * np.sum(fitted**2, 0) / block.rows) ** -0.5, np.ones(flat.size)]
            ),
            "weights": np.zeros((fitted.shape[1] + flat.size, learners)),
            "information": np.concatenate([np.zeros(fitted.shape[1]), 1.0 - flat]),
            "losses": np.zeros(learners),
            "clock": np.array([0.0, 0.0, 0.0, 1.0]),
            "history": np.zeros((_BINS, 6 + min(_TRACKED, fitted.shape[1] + flat.size))),
        }
        self._floors = _AUTO_FLOORS if floor == "auto" else np.array([float(floor)])

    @property
    def rows(self) -> int:
        """How many rows have been learned from."""
        return int(self._state["clock"][0])

    @public
    def update(self, data: Mapping[str, Any]) -> xr.Dataset:
        """Learn from a chunk of rows, and return the mean predicted for each before it was seen.

        ``data`` maps ``pm.Data`` names to values. The outcome goes under the name of its
        ``pm.Data``, or under its own. A chunk that is refused leaves the stream as it was.
        """
        from ..core.online.kernels import follow

        state, rates = self._state, _NO_RATES
        block, offset, matrix = self._rows.design(data)
        if self.schedule is not None:
            numbers = self.rows + 1.0 + np.arange(block.rows)
            rates = np.full(block.rows, self.schedule(numbers), float)
            if not np.all((rates >= 0) & np.isfinite(rates)):
                raise ModelError(
                    "schedule gave a rate that is negative or not finite. Row numbers start at 1."
                )
        if not (np.isfinite(offset).all() and matrices.is_finite(matrix)):
            raise ModelError("The chunk's predictors are not finite. Drop those rows.")
        predictions = np.empty((block.rows, block.width))
        follow(
            rows.design(matrices.scale_columns(matrix, state["units"])),
            rows.outcomes(block, offset),
            rates,
            self._floors,
            self.floor == "auto",
            state["weights"],
            state["information"],
            state["losses"],
            state["clock"],
            state["history"],
            predictions,
        )
        values = predictions if block.family.shape else predictions[:, 0]
        return xr.Dataset({self._name: (self._dims[: values.ndim], values)})

    def _point(self, weights: Array) -> xr.Dataset:
        split = self._job.reading.problem.predictor.n_fitted
        return self._job.point(*np.split(weights * self._state["units"], [split]))

    @property
    def estimate(self) -> xr.Dataset:
        """The free variables now, and the Deterministics that do not depend on the rows."""
        graph = self._job.reading.graph
        point = self._point(self._state["weights"][:, int(self._state["clock"][1])])
        by_row = [
            storable(n)
            for n, each in graph.deterministics.items()
            if self._rows.depends_on_rows(each)
        ]
        point = point.drop_vars(by_row)
        return point.drop_vars(
            [dim for dim in point.coords if not any(dim in v.dims for v in point.values())]
        )

    @public
    def result(self) -> xr.DataTree:
        """The stream so far, for `plot_stream`, `summary`, `report` and `save`.

        The group ``stream`` has at most 512 bins of rows, with each one's predictive ``loss``,
        ``rate``, ``floor``, ``update_ratio`` (the size of an update over that of the weights it
        touches), effective ``memory`` in rows, and the first few coefficients. The loss leaves out
        terms that no prediction affects, and is the log loss for class labels.
        """
        history = self._state["history"]
        history = history[history[:, 0] > 0]
        counts, seen = history[:, 0], np.cumsum(history[:, 0])
        columns = {name: history[:, 1 + i] / counts for i, name in enumerate(_SUMS)}
        columns |= {
            "running_loss": np.cumsum(history[:, 1]) / seen,
            "memory": np.minimum(counts / history[:, 5], seen),
        }
        group = table(columns, row=seen.astype(int))
        labels, paths = self._tracked(history[:, 6:])
        group["coefficients"] = xr.DataArray(
            paths, {"coefficient": text(labels)}, ("row", "coefficient")
        )
        return self._job.result(
            {"stream": group, "estimate": self.estimate},
            {"floor": self.floor},
            status="streaming",
            rows=self.rows,
        )

    def _tracked(self, tracked: Array) -> tuple[list[str], Array]:
        """The elements that the tracked coordinates decide, and their values in each bin."""
        reading, units = self._job.reading, self._state["units"]
        split, names = (
            reading.problem.predictor.n_fitted,
            [*reading.roles.fitted, *reading.roles.shrunk],
        )
        point = self._job.labels.dataset({name: reading.variables.point[name] for name in names})
        heads = [each[(slice(_TRACKED),) * each.ndim] for each in point.data_vars.values()]
        count = min(tracked.shape[1], sum(each.size for each in heads))
        paths = np.zeros((len(tracked), count))
        for i, weights in enumerate(tracked):
            values = reading.values(
                *np.split(np.pad(weights, (0, units.size - weights.size)) * units, [split])
            )
            paths[i] = np.concatenate([values[name].ravel()[:_TRACKED] for name in names])[:count]
        return [label for each in heads for label in element_labels(each)[:_TRACKED]][:count], paths

    def _geometry(self) -> Array:
        """Numbers that change if the model's start or metric does."""
        frame = self._job.reading.frame
        probes = (frame.zeros(), {name: 1 + 0 * each for name, each in frame.zeros().items()})
        return np.concatenate(
            [frame.values(each)[name].ravel() for each in probes for name in sorted(frame.roots)]
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the state as NumPy arrays and JSON. An existing file is replaced atomically."""
        reading = self._job.reading
        settings = self._job.settings() | {
            "stream_version": STREAM_VERSION,
            "floor": self.floor,
            "schedule": self.schedule and choices.stored(self.schedule),
            "seed": self._job.seed,
        }
        arrays = {f"state/{name}": each for name, each in self._state.items()} | {
            "geometry": self._geometry(),
            "held": reading.held,
        }
        arrays |= {
            f"known/{name}": each
            for name, each in {**reading.frame.known, **reading.variables.start}.items()
        }
        arrays |= {f"flat/{name}": each for name, each in reading.coordinates.flat_widths.items()}
        with tree.replacing(path) as scratch, scratch.open("wb") as file:
            np.savez(file, settings=json.dumps(settings), allow_pickle=False, **arrays)

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], model: Any = None, *, schedule: Any = None
    ) -> "Stream":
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

        def part(prefix: str) -> dict[str, Array]:
            return {
                name.removeprefix(prefix): each
                for name, each in arrays.items()
                if name.startswith(prefix)
            }

        if settings["schedule"] and schedule is None:
            try:
                schedule = choices.restored(settings["schedule"])
            except ModelError:
                raise ModelError(
                    "This stream has a schedule of your own, which a file cannot hold. Pass it as "
                    "schedule=."
                ) from None
        stream, known = cls.__new__(cls), part("known/")
        stream._set_up(
            model,
            schedule,
            settings["floor"],
            Job.options_from(settings, known, known, settings["seed"]),
            known,
        )
        reading = stream._job.reading
        stream._job.reading = Reading(
            reading.problems.changed(part("flat/")), arrays["held"], reading.problem
        )
        stream._rows = NewRows(stream._job.reading)
        state, geometry = part("state/"), stream._geometry()
        if state["weights"].shape != stream._state["weights"].shape or not np.allclose(
            geometry, arrays["geometry"], 1e-9, 0
        ):
            raise different_model("its variables or priors differ from the saved stream's")
        stream._state = state
        return stream
