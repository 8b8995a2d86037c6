"""Time jobs beside their peers, each in a new process: ``python benchmarks/speed.py [JOB ...]``."""

import gc
import logging
import os
import resource
import subprocess
import sys
import tempfile
import warnings
from time import perf_counter

from jobs import JOBS


def timed(call):
    began = perf_counter()
    result = call()
    return perf_counter() - began, result


def first_and_later(call, only_first=False):
    """The first call's time, and the best of the later calls that fit in a few seconds."""
    first, result = timed(call)
    later = [] if only_first or first > 20 else [timed(call)[0]]
    while later and sum(later) < 3 and len(later) < 5:
        later.append(timed(call)[0])
    return first, min(later, default=first), result


def row(name):
    label, target, cold, build = JOBS[name]
    job = build()
    first, _, result = first_and_later(job.ours, only_first=True)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    gc.collect()
    later = min(first_and_later(job.ours, only_first=first > 5)[:2])
    cells = [label, f"{first:.2f}", f"{later:.2f}", f"{peak:.1f}"]
    peers = {}
    for peer, call in job.peers.items():
        peer_first, seconds, answer = first_and_later(call, only_first=cold)
        share = job.share.get(peer, 1)
        peers[peer] = seconds / share, (peer_first - seconds) + seconds / share, answer
    if peers:
        fastest = min(peers, key=lambda peer: peers[peer][0])
        seconds, peer_first, answer = peers[fastest]
        ratio = seconds / (first if cold else later)
        verdict = f"{target:.3g}x" + ("" if ratio >= target else ", **missed**")
        cells += [f"{fastest}: {peer_first:.2f}, {seconds:.2f}", f"{ratio:.3g}x", verdict]
        cells.append(job.accuracy(result, answer) if job.accuracy else "")
    return "| " + " | ".join(cells + [""] * (8 - len(cells))) + " |"


if __name__ == "__main__":
    if sys.argv[1:2] == ["--one"]:
        warnings.simplefilter("ignore")
        logging.getLogger("pymc").setLevel(logging.ERROR)
        print(row(sys.argv[2]))
        sys.exit()
    print(
        "| job | first (s) | later (s) | peak (GB) | fastest peer: first, later (s) | speed-up | "
        "goal | accuracy |"
    )
    print("|---" * 8 + "|", flush=True)
    for name in sys.argv[1:] or JOBS:
        with tempfile.TemporaryDirectory() as empty:
            caches = {"PYTENSOR_FLAGS": f"base_compiledir={empty}", "NUMBA_CACHE_DIR": empty}
            environment = os.environ | (caches if JOBS[name][2] else {})
            subprocess.run([sys.executable, __file__, "--one", name], env=environment, check=False)
