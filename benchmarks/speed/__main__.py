"""Time jobs beside their peers, each in a new process and on one thread."""

import argparse
import logging
import os
import resource
import subprocess
import sys
import warnings
from importlib import import_module

from .jobs import JOBS, timed

MODULES = ("mixed", "regressions", "modes", "studies", "images", "raking", "online", "commands")
THREADS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS")
COLUMNS = (
    "job",
    "first (s)",
    "later (s)",
    "GB",
    "fastest peer (s)",
    "speed-up",
    "goal",
    "accuracy",
)
BRIEF = 0.2  # Seconds. A peer that is quicker than this need only be matched by `fit`.


def row(name, size):
    label, goal, build = JOBS[name]
    job = build(size)
    first, later, result = timed(job.ours, repeat=size == 1)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    cells = [label, f"{first:.2f}", f"{later:.2f}", f"{peak:.1f}"]
    if job.peers and size == 1:
        timings = {peer: timed(call) for peer, call in job.peers.items()}
        peer = min(timings, key=lambda each: timings[each].later)
        _, seconds, answer = timings[peer]
        goal = 1 if "lmer" in peer and seconds < BRIEF else goal
        verdict = f"{goal:.2g}x" + ", **missed**" * bool(seconds / later < goal) if goal else ""
        cells += [f"{peer} {seconds:.2f}", f"{seconds / later:.2g}x", verdict]
        cells += [job.accuracy(result, answer)] if job.accuracy else []
    return "| " + " | ".join(cells + [""] * (len(COLUMNS) - len(cells))) + " |"


def main():
    for module in MODULES:
        import_module(f".{module}", __package__)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=JOBS, metavar="JOB")
    parser.add_argument("--size", type=int, default=1, help="a multiple of the rows; no peer runs")
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.here:
        warnings.simplefilter("ignore")
        logging.getLogger("pymc").setLevel(logging.ERROR)
        print(row(arguments.names[0], arguments.size))
        return
    print("| " + " | ".join(COLUMNS) + " |\n" + "|---" * len(COLUMNS) + "|", flush=True)
    for name in arguments.names or JOBS:
        command = [sys.executable, "-m", __package__, name, f"--size={arguments.size}", "--here"]
        subprocess.run(command, env=os.environ | dict.fromkeys(THREADS, "1"), check=False)


if __name__ == "__main__":
    main()
