"""Independent answers, and small builders, that several test files use."""

import warnings

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor
import pytensor.tensor as pt
import pytest
import xarray as xr
from pymc.blocking import DictToArrayBijection
from scipy import optimize

import pm_earlystop as pes

PYTHON = {"mode": "FAST_COMPILE"}


def regression(x, y, family="normal", sigma=1.0, mean=0.0, sd=1.0, intercept=True):
    """``sigma=None`` leaves the noise free, and ``sd=None`` makes the slopes' prior flat."""
    with pm.Model() as model:
        size = x.shape[1]
        b = pm.Flat("b", shape=size) if sd is None else pm.Normal("b", mean, sd, shape=size)
        eta = pm.Data("X", x) @ b + (pm.Normal("a", 0, 1000) if intercept else 0)
        if family == "normal":
            noise = pm.HalfNormal("sigma", 3 * np.std(y)) if sigma is None else sigma
            pm.Normal("y", eta, noise, observed=y)
        elif family == "bernoulli":
            pm.Bernoulli("y", logit_p=eta, observed=y)
        else:
            pm.Poisson("y", pm.math.exp(eta), observed=y)
    return model


def simulate(rng, eta, family):
    if family == "normal":
        return eta + rng.normal(size=eta.shape)
    if family == "bernoulli":
        return rng.binomial(1, 1 / (1 + np.exp(-eta)))
    return rng.poisson(np.exp(eta))


def design(rng, rows, columns, signal=1.5):
    """A design with a decaying spectrum, and slopes that give the predictor the sd ``signal``."""
    rotation = np.linalg.qr(rng.normal(size=(columns, columns)))[0]
    x = rng.normal(size=(rows, columns)) / np.arange(1, columns + 1) ** 0.7 @ rotation
    slopes = rng.normal(size=columns)
    return x, slopes * signal / np.std(x @ slopes)


def divergence(truth, fits, family):
    """The Kullback-Leibler divergence from each family's textbook formula."""
    if family == "normal":
        return np.sum((fits - truth) ** 2, axis=-1) / 2
    if family == "poisson":
        return np.sum(np.exp(truth) * (truth - fits - 1) + np.exp(fits), axis=-1)
    p = 1 / (1 + np.exp(-truth))
    return np.sum(p * (truth - fits) + np.logaddexp(0, fits) - np.logaddexp(0, truth), axis=-1)


def predictors(group, x):
    return group["b"].values @ x.T + group["a"].values[..., None]


def find_map(model):
    """What ``pm.find_MAP`` seeks, to more digits and in a way that every release of PyMC has."""
    names = [variable.name for variable in (*model.free_RVs, *model.deterministics)]
    both = compiled(model, [model.logp(jacobian=False), model.dlogp(jacobian=False)])
    with pytensor.config.change_flags(**PYTHON):
        start = model.initial_point()
    first = DictToArrayBijection.map({each.name: start[each.name] for each in model.value_vars})

    def point(flat):
        return DictToArrayBijection.rmap(first._replace(data=flat))

    with warnings.catch_warnings(action="ignore"):
        found = optimize.minimize(
            lambda x: [-each for each in both(point(x))], first.data, jac=True, tol=1e-9
        )
    values = compiled(model, model.replace_rvs_by_values([model[name] for name in names]))(
        point(found.x)
    )
    dims = (
        [f"{name}_{axis}" for axis in range(np.ndim(v))]
        for name, v in zip(names, values, strict=True)
    )
    return xr.Dataset(dict(zip(names, zip(dims, values, strict=True), strict=True)))


def compiled(model, expression):
    return model.compile_fn(expression, inputs=model.value_vars, on_unused_input="ignore", **PYTHON)


def point_of(model, values):
    """Natural ``values`` as a point of PyMC's log-density."""
    point = {}
    for rv in model.free_RVs:
        value, transform = values[rv.name].values, model.rvs_to_transforms[rv]
        if transform is not None:
            constant = (
                rv.type.filter_variable(pt.as_tensor(value))
                if isinstance(rv, pt.TensorVariable)
                else pmd.as_xtensor(value, dims=rv.dims)
            )
            value = transform.forward(constant, *rv.owner.inputs).eval(**PYTHON)
        point[model.rvs_to_values[rv].name] = value
    return point


def slope_and_curvature(function, point, direction, step=1e-4):
    below, at, above = (
        function(point | {name: point[name] + h * each for name, each in direction.items()})
        for h in (-step, 0, step)
    )
    return (above - below) / 2 / step, (2 * at - above - below) / step**2


def roles_of(dt):
    return pes.summary(dt, kind="roles")["role"].to_dict()


def assert_is_pymcs_maximum(model, dt, tolerance=1e-4):
    """The fit converged, to PyMC's own log-likelihood, where that is level in all that moved."""
    assert dt.attrs["status"] == "converged"
    loglik = compiled(model, model.logp(model.observed_RVs + model.potentials))
    point, rng = point_of(model, dt["estimate"]), np.random.default_rng(0)
    assert dt["iteration_stats"]["loglik"][-1].item() == pytest.approx(loglik(point))
    moved = {name for name, role in roles_of(dt).items() if role in ("fitted", "shrunk")}
    for key in (model.rvs_to_values[rv].name for rv in model.free_RVs if rv.name in moved):
        direction = {key: rng.normal(size=np.shape(point[key]))}
        slope, curvature = slope_and_curvature(loglik, point, direction)
        assert abs(slope) < tolerance * np.sqrt(curvature), key
