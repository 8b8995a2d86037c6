"""Long nutpie runs of the corpus, cached under `build/corpus/`."""

import hashlib
import inspect
import time
import zlib
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import nutpie
import pymc as pm
import xarray as xr
from nutpie.compile_pymc import CompiledPyMCModel

from .registry import CORPUS

CACHE = Path(__file__).resolve().parents[2] / "build" / "corpus"
CHAINS = 4


@dataclass(frozen=True)
class Settings:
    """How one model is sampled.

    `tune` and `draws` count the steps of each chain. `jitter` says whether chains start from
    perturbed points, and `adaptation` is nutpie's way of estimating the mass matrix.
    """

    tune: int = 1000
    draws: int = 2000
    target_accept: float = 0.9
    jitter: bool = True
    adaptation: str = "diag"


# The models that the default settings do not suit.
SETTINGS = {
    # Under a log link, a jitter of 1 in a raw-unit coefficient strands chains far in the tail.
    "bambi_articles_zero_model": Settings(jitter=False),
    "house_prices_gamma": Settings(jitter=False),
    # A log hazard with no deaths has a constant gradient, which misleads the default adaptation.
    "mastectomy_cox": Settings(adaptation="draw_diag", target_accept=0.99),
    # These mix slowly.
    "abilities_factor_analysis": Settings(draws=8000),
    "nile_local_level": Settings(draws=10000),
    "penicillin_crossed": Settings(draws=10000),
    # These diverge at the default step size.
    "discoveries_p_spline": Settings(target_accept=0.99),
    "ozone_hsgp": Settings(target_accept=0.99),
    "returns_stochastic_volatility": Settings(target_accept=0.99),
    "vote_mrp": Settings(draws=4000, target_accept=0.97),
    "ticks_poisson": Settings(draws=6000, target_accept=0.95),
    "coal_latent_gp": Settings(target_accept=0.97),
}


def reference(name: str) -> xr.Dataset:
    """Return posterior draws of a model's free variables, sampling only if the cache is stale.

    The values are constrained, under the names in the PyMC graph, with `chain` and `draw` as the
    first dimensions. The attributes hold the fields of `Settings`, the number of `divergences`,
    and the wall times `compile_seconds` and `sample_seconds`, on one core. Compiling is faster
    once PyTensor's own cache has seen the model.
    """
    settings = SETTINGS.get(name, Settings())
    key = _key(name, settings)
    path = CACHE / f"{name}.nc"
    if path.exists():
        cached = xr.load_dataset(path, engine="h5netcdf")
        if cached.attrs.get("key") == key:
            return cached
    posterior = _sample(CORPUS[name].pymc_model(), settings, seed=zlib.crc32(name.encode()))
    CACHE.mkdir(parents=True, exist_ok=True)
    # An interrupted write must not leave a broken file under the final name.
    partial = path.with_suffix(".partial")
    posterior.assign_attrs(key=key).to_netcdf(partial, engine="h5netcdf")
    partial.replace(path)
    return xr.load_dataset(path, engine="h5netcdf")


def _key(name: str, settings: Settings) -> str:
    """Hash the settings and the model's source, less the decorator: roles change no draws."""
    source = inspect.getsource(CORPUS[name].build)
    body = source[source.index(f"def {name}(") :]
    return hashlib.sha256(f"{settings}{body}".encode()).hexdigest()


def _sample(model: pm.Model, settings: Settings, seed: int) -> xr.Dataset:
    names = [variable.name for variable in model.free_RVs]
    jittered = set(model.free_RVs) if settings.jitter else set()
    began = time.perf_counter()
    compiled = nutpie.compile_pymc_model(model, var_names=names, jitter_rvs=jittered)
    ready = time.perf_counter()
    trace = nutpie.sample(
        _without_commas(compiled),
        chains=CHAINS,
        cores=1,
        tune=settings.tune,
        draws=settings.draws,
        target_accept=settings.target_accept,
        adaptation=settings.adaptation,
        seed=seed,
        save_warmup=False,
        progress_bar=False,
    )
    ended = time.perf_counter()
    posterior = trace["posterior"].to_dataset()[names]
    posterior.attrs = {
        **asdict(settings),
        "jitter": int(settings.jitter),  # netCDF has no booleans
        "divergences": int(trace["sample_stats"]["diverging"].sum()),
        "compile_seconds": ready - began,
        "sample_seconds": ended - ready,
    }
    return posterior


def _without_commas(compiled: CompiledPyMCModel) -> CompiledPyMCModel:
    """Drop commas from dimension names, as in Bambi's splines, since nutpie splits on them."""
    dims = {name: tuple(dim.replace(",", "") for dim in own) for name, own in compiled.dims.items()}
    coords = {dim.replace(",", ""): labels for dim, labels in compiled.coords.items()}
    return replace(compiled, dims=dims, _coords=coords)
