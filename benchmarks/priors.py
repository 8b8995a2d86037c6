"""`sensitivity` beside nutpie refits.

`corpus` sets alternatives on real models beside a refit of each. `rates` counts false alarms and
conflicts found on simulated data. `speed` times twenty alternatives, and many quantities.
"""

import sys
import time
import tracemalloc
import warnings
from functools import partial

import arviz as az
import numpy as np
import nutpie
import pymc as pm
from corpus import CORPUS
from designs import simulate
from pymc.model.fgraph import ModelFreeRV, fgraph_from_model, model_free_rv, model_from_fgraph
from pymc.pytensorf import toposort_replace

import pm_earlystop as pes

QUIET = {"random_seed": 0, "progressbar": False}
ONLY = QUIET | {"scales": (), "powers": ()}
MODELS = (
    *("wages_linear", "birth_weight_vague", "pima_probit", "claims_poisson", "radon_centred"),
    *("bcg_meta_analysis", "football_goals", "gasoline_beta", "lung_weibull", "hill_races_robust"),
)
LEVELS = (0.055, 0.945)


def with_prior(model, name, dist):
    """A copy with that prior, made by PyMC's own tools."""
    graph, _ = fgraph_from_model(model)
    nodes = (node for node in graph.toposort() if isinstance(node.op, ModelFreeRV))
    node = next(node for node in nodes if node.op.name == name)
    shape = model.eval_rv_shapes()[name]
    rv = pm.distributions.shape_utils.change_dist_size(dist, tuple(map(int, shape)))
    transform = pm.distributions.transforms._default_transform(rv.owner.op, rv)
    new = model_free_rv(
        rv,
        rv.type(name=f"{name}_{transform.name}__" if transform else name),
        transform,
        name,
        *node.op.dims,
    )
    toposort_replace(graph, [(node.outputs[0], new)])
    return model_from_fgraph(graph)


def alternatives(model, dt):
    """For the first coefficient, and any positive scalar: near, far in the tail, and wider."""
    roles, draws = pes.summary(dt, kind="roles")["role"], dt["posterior"]
    free = {rv.name: model.rvs_to_transforms[rv] for rv in model.free_RVs}
    top = [n for n in free if not model[n].owner or (roles.get(n) != "held" and free[n] is None)]
    name = min(top, key=lambda n: (roles.get(n) == "fitted") + (draws[n][0, 0].size > 12) * 2)
    mean, sd = (each(draws[name].values, axis=(0, 1)) for each in (np.mean, np.std))
    found = {
        "near": (name, pm.Normal.dist(mean - sd, 3 * sd)),
        "far": (name, pm.Normal.dist(mean - 8 * sd, sd)),
        "far and heavy": (name, pm.StudentT.dist(5, mu=mean - 4 * sd, sigma=sd)),
        "wide": (name, pm.Normal.dist(0, 100 * (np.abs(mean) + sd))),
    }
    for scale in [n for n in free if free[n] and free[n].name == "log" and draws[n].ndim == 2][:1]:
        typical = float(draws[scale].mean())
        found["tight scale"] = scale, pm.HalfNormal.dist(typical / 5)
        found["wide scale"] = scale, pm.HalfCauchy.dist(20 * typical)
    return found


def sampled(compiled, **options):
    return nutpie.sample(compiled, chains=4, cores=1, seed=0, progress_bar=False, **options)


def worst_gaps(ours, draws):
    """In means, interval ends and probabilities, beyond three of both sides' errors."""
    worst = np.zeros(3)
    for name in {label.partition("[")[0] for label in ours.index} & set(draws.data_vars):
        own = ours[[label.partition("[")[0] == name for label in ours.index]]
        x, ess = (
            draws[name].values.reshape(-1, len(own)),
            az.ess(draws[[name]])[name].values.ravel(),
        )
        sd, positive = x.std(axis=0), np.mean(x > 0, axis=0)
        ends = np.abs(own[["lower", "upper"]].T - np.quantile(x, LEVELS, axis=0)).max()
        gaps = (
            (abs(own["mean"] - x.mean(axis=0)) - 3 * np.hypot(own["mean_mcse"], sd / ess**0.5))
            / sd,
            (ends - 3 * np.hypot(own["interval_mcse"], 2.1 * sd / ess**0.5)) / sd,
            abs(own["p_positive"] - positive)
            - 3 * np.hypot(own["p_positive_mcse"], (positive * (1 - positive) / ess) ** 0.5),
        )
        worst = np.fmax(worst, [each.max() for each in gaps])
    return worst


def corpus(*names):
    print("| model | refitted | unreliable | means | ends | probabilities |\n" + "|---" * 6 + "|")
    for name in names or MODELS:
        model = CORPUS[name].build()
        dt = pes.study(model, replicates=0, **QUIET)
        others, worst = alternatives(model, dt), np.zeros(3)
        # Under a log link, a jitter of 1 can strand a chain.
        first = {rv.name: dt["posterior"][rv.name].values[0, 0] for rv in model.free_RVs}
        start = {"initial_points": first, "jitter_rvs": set()}
        priors = {label: dict([pair]) for label, pair in others.items()}
        table = pes.summary(pes.sensitivity(model, priors=priors, **ONLY), kind="alternatives")
        for label, pair in others.items():
            compiled = nutpie.compile_pymc_model(with_prior(model, *pair), **start)
            draws = sampled(compiled, draws=2000, target_accept=0.9)["posterior"].to_dataset()
            gaps = worst_gaps(table.xs(label, level="prior"), draws)
            print(name, label, gaps.round(3), file=sys.stderr)
            worst = np.fmax(worst, gaps)
        how = table.groupby("prior")[["refitted", "reliable"]].first()
        counts = f"{how['refitted'].sum()} of {len(others)} | {(~how['reliable']).sum()}"
        print(f"| {name} | {counts} | {' | '.join(f'{each:.2f}' for each in worst)} |", flush=True)


def trial(rng, rows, family, effect, sd=1.0):
    treated, x = rng.integers(0, 2, rows) - 0.5, rng.normal(size=(rows, 2))
    y = simulate(rng, effect * treated + x @ rng.normal(0, 0.3, 2), family)
    with pm.Model() as model:
        eta = pm.Normal("a", 0, 5) + pm.Normal("treat", 0, sd) * treated
        eta += x @ pm.Normal("b", 0, 1, shape=2)
        if family == "normal":
            pm.Normal("y", eta, pm.HalfNormal("sigma", 3), observed=y)
        else:
            pm.Bernoulli("y", logit_p=eta, observed=y)
    return model


def rates(count=50):
    """Data dominate with a standard error of a tenth of the prior's sd. A conflict is 5 sds out."""
    print("| outcome | falsely sensitive | false conflicts | conflicts found |\n|---|---|---|---|")
    for family, rows in (("normal", 400), ("bernoulli", 1800)):
        sensitive, false, found = [], [], []
        for rng in map(np.random.default_rng, range(int(count))):
            model = trial(rng, rows, family, rng.normal(0, 0.4))
            dt = pes.sensitivity(model, focus="treat", scales=[1 / 3, 0.5, 2, 3], **QUIET)
            sensitive += list(pes.summary(dt)["diagnosis"].str.startswith("sensitive"))
            false.append("conflict" in " ".join(pes.findings(dt)))
            model = trial(rng, rows, family, 5 * np.hypot(0.15, 0.1), sd=0.15)
            dt = pes.sensitivity(model, priors={}, **ONLY)
            found.append("conflict with the prior of treat" in " ".join(pes.findings(dt)))
        cells = (f"{np.mean(each):.1%} of {len(each)}" for each in (sensitive, false, found))
        print(f"| {family} | {' | '.join(cells)} |", flush=True)


def hierarchy(center=0.0, sd=1.0, spread=1.0):
    rng, group = np.random.default_rng(0), np.arange(2000) % 40
    treated, x = rng.integers(0, 2, 2000), rng.normal(size=(2000, 4))
    eta = 0.4 * treated + x @ [0.3, -0.2, 0, 0.1] + rng.normal(0, 0.6, 40)[group]
    with pm.Model() as model:
        center, sd, spread = map(
            pm.Data, ("center", "sd", "spread"), (center, sd, spread), strict=True
        )
        u = pm.HalfNormal("tau", spread) * pm.Normal("z", shape=40)
        fit = pm.Normal("a", 0, 2) + pm.Normal("treat", center, sd) * treated + u[group]
        fit += x @ pm.Normal("b", shape=4)
        pm.Bernoulli("y", logit_p=fit, observed=simulate(rng, eta, "bernoulli"))
    return model


def with_curve(size):
    rng = np.random.default_rng(0)
    with pm.Model() as model:
        b = pm.Normal("b", shape=10)
        pm.Deterministic("curve", rng.normal(size=(size, 10)) @ b)
        pm.Normal(
            "y", rng.normal(size=(300, 10)) @ b, pm.HalfNormal("s"), observed=rng.normal(size=300)
        )
    return model


def timed(work):
    began = time.perf_counter()
    return work(), time.perf_counter() - began


def speed():
    model, rng = hierarchy(), np.random.default_rng(1)
    settings = rng.uniform([-0.2, 0.3, 0.5], [0.6, 3, 3], (20, 3))
    priors = {
        str(i): {"treat": pm.Normal.dist(center, sd), "tau": pm.HalfNormal.dist(spread)}
        for i, (center, sd, spread) in enumerate(settings)
    }
    for label, options in (("first", ONLY), ("alternatives alone", ONLY), ("whole study", QUIET)):
        dt, seconds = timed(lambda o=options: pes.sensitivity(model, priors=priors, **o))
        ours = pes.summary(dt, kind="alternatives")
        errors = [ours.loc[name, "mean_mcse"].mean() for name in ("treat", "tau")]
        print(f"{label}: {seconds:.1f} s; errors of treat and tau {np.round(errors, 4)}")
    compiled, seconds = timed(lambda: nutpie.compile_pymc_model(model))
    data = (dict(zip(("center", "sd", "spread"), each, strict=True)) for each in settings)
    fits, more = timed(lambda: [sampled(compiled.with_data(**each), draws=500) for each in data])
    errors = [np.mean([az.mcse(f, var_names=n)[n] for f in fits]) for n in ("treat", "tau")]
    print(f"nutpie: {more:.1f} s after {seconds:.1f} s compiling; errors {np.round(errors, 4)}")
    for size in (200, 2000):
        work = partial(pes.sensitivity, with_curve(size), quantities="curve", **QUIET)
        seconds = timed(work)[1]
        tracemalloc.start()
        work()
        peak = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        print(f"{size:,} quantities: {seconds:.1f} s, {peak:.0f} MB")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    {"corpus": corpus, "rates": rates, "speed": speed}[sys.argv[1]](*sys.argv[2:])
