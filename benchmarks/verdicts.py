"""How often verdicts and bands are right, where the truth is known.

Every rule's stop is judged, and so are stops at 1/30 and 30 times the best time, or for EM at
most 3,000. Regret is counted against the better of the best iterate and the judge's posterior mean.
"""

import sys
import warnings
from collections import defaultdict

import numpy as np
import truths
from designs import divergence

import pm_earlystop as pes

CASES = {
    **{
        f"{kind}, {family}, {rows} x {columns}": (family, truths.glm, kind, family, rows, columns)
        for kind in truths.SLOPES
        for family, rows, columns in (("normal", 200, 40), ("bernoulli", 600, 20))
    },
    "dense, normal, 80 x 120": ("normal", truths.glm, "dense", "normal", 80, 120),
    "sparse, normal, 80 x 120": ("normal", truths.glm, "sparse", "normal", 80, 120),
    "hierarchy, normal, 40 groups": ("normal", truths.hierarchy, "normal", 300, 40),
    "photographs, 32 x 32": ("poisson", truths.image, "photograph", 32),
    "star fields, 32 x 32": ("poisson", truths.image, "stars", 32),
}


def studied(model, truth, seed):
    """A study with stops at the two wrong times as well."""
    options = {"truth": truth, "replicates": 0, "random_seed": seed, "progressbar": False}
    first = pes.study(model, max_iter=1000, **options)
    times = first["iteration_stats"]["time"].to_series()
    best = max(times[int(first["error_curve"]["true"].idxmin())], times[1])
    early = int(np.abs(np.log(times[1:] * 30 / best)).idxmin())
    late = int(np.abs(np.log(times[1:] / 30 / best)).idxmin())
    late = min(round(30 * best), 3000) if first.attrs["method"] == "em" else late
    return pes.study(
        model, stop=["chi2_adjusted", early, late], max_iter=max(late, 1000), **options
    )


def measure(family, make, *arguments, count):
    found = defaultdict(list)
    for seed in range(count):
        model, truth, predictor = make(np.random.default_rng(seed), *arguments)
        dt = studied(model, truth, seed)
        curve = dt["error_curve"].to_dataset()
        true = curve["true"].to_series()
        least = true.min()
        if draws := dt.children.get("reference", dt.children.get("posterior")):
            mean = {name: draws[name].mean(("chain", "draw")).values for name in truth}
            loss = divergence(predictor(truth), predictor(mean), family)
            noise = dt["estimate"]["sigma"].item() if family == "normal" else 1.0
            least = min(least, loss / noise**2)
        found["banded"].append("lower" in curve)
        if "lower" in curve:
            inside = (curve["lower"] <= curve["true"]) & (curve["true"] <= curve["upper"])
            found["covered"].append(float(inside.mean()))
        for _, row in pes.summary(dt).query("reached").drop_duplicates("iteration").iterrows():
            loss = true[row["iteration"]]
            if loss > 1.5 * least and loss > least + 5:
                found["poor"].append(row["verdict"] in ("early", "late", "off_path"))
            elif loss < 1.1 * least:
                found["good"].append(row["verdict"] != "ok")
    return found


def line(name, found):
    cells = [f"{np.mean(found[key]):.0%} of {len(found[key])}" for key in ("poor", "good")]
    cells += [f"{np.mean(found[key]):.0%}" if found[key] else "" for key in ("banded", "covered")]
    return f"| {name} | {' | '.join(cells)} |"


if __name__ == "__main__":
    warnings.simplefilter("ignore", pes.StoppingWarning)
    count, words, total = int((sys.argv[1:] or [50])[0]), sys.argv[2:], defaultdict(list)
    print("| truth | poor stops flagged | good stops flagged | has a band | band covers |")
    print("|---|---|---|---|---|")
    for name, case in CASES.items():
        if all(word in name for word in words):
            found = measure(*case, count=count // 10 if case[1] is truths.image else count)
            print(line(name, found), flush=True)
            for key, values in found.items():
                total[key] += values
    print(line("all", total))
