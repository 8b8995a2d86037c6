"""How often verdicts and bands are right, where the truth is known."""

import warnings
from collections import defaultdict

import numpy as np
from designs import design, regression, simulate

import pm_earlystop as pes


def measure(family, rows, columns, signal, count):
    found = defaultdict(list)
    for seed in range(count):
        rng = np.random.default_rng(seed)
        x, slopes = design(rng, rows, columns, signal)
        model = regression(x, simulate(rng, 0.3 + x @ slopes, family), family)
        dt = pes.study(
            model,
            stop=["chi2_adjusted", *range(4, 48, 3)],
            truth={"a": 0.3, "b": slopes},
            replicates=0,
            random_seed=seed,
            progressbar=False,
        )
        curve = dt["error_curve"].to_dataset()
        true, best = curve["true"], int(curve["true"].idxmin())
        found["covered"].append(float(((curve["lower"] <= true) & (true <= curve["upper"])).mean()))
        for _, row in pes.summary(dt).query("reached").iterrows():
            regret = float(true.sel(iteration=row["iteration"]) / true.min())
            if regret > 1.5:
                found["poor"].append(
                    row["verdict"] == ("early" if row["iteration"] < best else "late")
                )
            elif regret < 1.1:
                found["good"].append(row["verdict"] != "ok")
    return [np.mean(found[name]) for name in ("poor", "good", "covered")]


if __name__ == "__main__":
    warnings.simplefilter("ignore", pes.StoppingWarning)
    print("| family | design | flagged, regret > 1.5 | flagged, regret < 1.1 | band covers |")
    print("|---|---|---|---|---|")
    for case in (
        ("normal", 200, 40, 1.5, 150),
        ("normal", 80, 120, 2.0, 150),
        ("bernoulli", 600, 20, 1.2, 100),
    ):
        shares = " | ".join(f"{share:.0%}" for share in measure(*case))
        print(f"| {case[0]} | {case[1]} x {case[2]} | {shares} |", flush=True)
