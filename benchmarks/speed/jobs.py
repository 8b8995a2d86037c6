"""What a timed job is, and how a call is timed, in Python or in R."""

import shutil
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

QUIET = {"progressbar": False}
JOBS = {}
ENOUGH = 3  # Seconds of later calls, of which the quickest counts.


class Timing(NamedTuple):
    first: float
    later: float
    answer: Any


@dataclass
class Job:
    """Our call, its peers' calls, and a comparison of our result with a peer's."""

    ours: Callable
    peers: dict = field(default_factory=dict)
    accuracy: Callable | None = None


def job(name, label, goal=None, **arguments):
    """Register a function from a multiple of the usual size, and ``arguments``, to a `Job`."""

    def register(build):
        JOBS[name] = label, goal, lambda size: build(size, **arguments)
        return build

    return register


def timed(call, repeat=True):
    """A call that times itself returns a `Timing`."""
    times = []
    while not times or (repeat and len(times) < 6 and times[0] < 20 and sum(times[1:]) < ENOUGH):
        answer, began = None, perf_counter()
        answer = call()
        times.append(perf_counter() - began)
        if isinstance(answer, Timing):
            return answer
    return Timing(times[0], min(times[1:] or times), answer)


def in_r(name, setup, call, answer, frame):
    """A peer in R, if it is installed. Only ``call`` is timed. It sees ``frame`` as ``d``."""

    def run():
        with tempfile.TemporaryDirectory() as folder:
            frame.to_numpy(float).T.tofile(Path(folder) / "data")
            columns = ", ".join(f"'{column}'" for column in frame)
            script = f"""d <- matrix(readBin('data', 'double', {frame.size}), {len(frame)})
                d <- setNames(as.data.frame(d), c({columns})); {setup}; times <- c()
                repeat {{ times <- c(times, system.time(fit <- {call})[['elapsed']])
                    if (length(times) > 5 || times[1] > 20 || sum(times[-1]) > {ENOUGH}) break }}
                writeBin(as.double(c(times[1], min(times), {answer})), 'answer')"""
            subprocess.run(["Rscript", "-e", script], cwd=folder, check=True, capture_output=True)
            first, later, *values = np.fromfile(Path(folder) / "answer")
        return Timing(first, later, np.array(values))

    return {name: run} if shutil.which("Rscript") else {}


def differ(ours, theirs):
    """The largest difference, as a share of the largest value."""
    return f"differ by {np.abs(np.ravel(ours) - np.ravel(theirs)).max() / np.abs(theirs).max():.0e}"


def log_loss(eta, y):
    return np.mean(np.logaddexp(0, eta) - y * eta)
