"""The stored format: what every result carries, and reading and writing it."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any
from uuid import uuid4

import xarray as xr

from ..core.errors import ModelError

FORMAT_VERSION = 2
CREATOR = "pm_earlystop"

JUDGES_GROUPS = {
    "posterior": "reference",
    **{
        name: f"reference_{name}"
        for name in ("sample_stats", "log_likelihood", "log_prior", "posterior_predictive")
    },
}
"""Where format 1's groups go, since they hold the judge's draws and not the model's."""

_MADE_BY = {
    **dict.fromkeys(("estimate", "iterates", "iteration_stats", "stops"), "fit"),
    **{name: name for name in ("tradeoff", "sensitivity", "learning_curve")},
    **dict.fromkeys(("sensitivity_prior", "prior_checks"), "sensitivity"),
    "sensitivity_tipping": "sensitivity, with a coefficient in its focus",
    "map_estimates": "map_path or compare",
    "comparison": "compare or study",
    "priors": "fit",
    "error_curve": "check_stopping or study",
    "calibration": "calibrate",
    "stream": "Stream.result",
}


@cache
def _versions() -> str:
    names = ("pm_earlystop", "pymc", "pytensor", "arviz", "numpy", "scipy", "xarray")
    return json.dumps({name: version(name) for name in names})


def build(
    groups: Mapping[str, xr.Dataset], settings: Mapping[str, Any], seed: int, **attrs: Any
) -> xr.DataTree:
    root = {"created_by": CREATOR, "format_version": FORMAT_VERSION, "versions": _versions()}
    attrs = root | {"settings": json.dumps(settings), "seed": seed} | attrs
    return xr.DataTree.from_dict({"/": xr.Dataset(attrs=attrs), **groups})


def extended(dt: xr.DataTree, groups: Mapping[str, xr.Dataset], **attrs: Any) -> xr.DataTree:
    """A new tree with more groups."""
    dt = upgraded(dt)
    kept = {name: child.to_dataset() for name, child in dt.children.items()}
    longer = xr.DataTree.from_dict({"/": xr.Dataset(attrs=dt.attrs | attrs), **kept, **groups})
    longer.encoding = dt.encoding
    return longer


def upgraded(dt: xr.DataTree) -> xr.DataTree:
    """``dt`` in the present format."""
    if dt.attrs["format_version"] == FORMAT_VERSION:
        return dt
    groups = {JUDGES_GROUPS.get(n, n): child.to_dataset() for n, child in dt.children.items()}
    root = xr.Dataset(attrs=dt.attrs | {"format_version": FORMAT_VERSION})
    return xr.DataTree.from_dict({"/": root, **groups})


def settings_of(dt: xr.DataTree) -> dict[str, Any]:
    return json.loads(dt.attrs["settings"])


def require(dt: Any, *groups: str) -> None:
    """Refuse anything but a result of this package that has ``groups``."""
    if not isinstance(dt, xr.DataTree) or dt.attrs.get("created_by") != CREATOR:
        raise ModelError(
            f"This {type(dt).__name__} is not a pm_earlystop result. Pass what pes.study, pes.fit "
            "or another of its functions returned, or a file saved from one."
        )
    if dt.attrs["format_version"] > FORMAT_VERSION:
        raise ModelError(
            f"This result has format version {dt.attrs['format_version']}, and this pm_earlystop "
            f"reads up to version {FORMAT_VERSION}. Upgrade pm_earlystop."
        )
    for group in groups:
        if group not in dt.children:
            remedy = f" Make it with {_MADE_BY[group]}." if group in _MADE_BY else ""
            raise ModelError(f"This result has no `{group}` group.{remedy}")


def combine(*results: xr.DataTree) -> xr.DataTree:
    """Put the groups of several results on one model into one tree, for one report.

    Where two results have the same group or attribute, the first one's is kept. Each group
    that comes from a later result carries that result's settings and seed.

    Examples
    --------
    >>> import pm_earlystop as pes
    >>> model = pes.datasets.diabetes_model(pairwise=False)
    >>> both = pes.combine(pes.fit(model), pes.map_path(model))
    >>> "estimate" in both and "map_estimates" in both
    True
    """
    if not results:
        raise ModelError("combine needs at least one result.")
    for each in results:
        require(each)
    whole = upgraded(results[0])
    for each in map(upgraded, results[1:]):
        seen = [dt["observed_data"].to_dataset() for dt in (whole, each) if "observed_data" in dt]
        if seen and not seen[0].equals(seen[-1]):
            raise ModelError("These results are for different data. Report them separately.")
        own = {"settings": each.attrs["settings"], "seed": each.attrs["seed"]}
        new = {n: each[n].to_dataset().assign_attrs(own) for n in each.children if n not in whole}
        whole = extended(whole, new, **each.attrs | whole.attrs)
    return whole


def check_writable(path: str | os.PathLike[str]) -> Path:
    target = Path(path).expanduser()
    if target.is_dir():
        raise ModelError(f"{target} is a folder. Give the name of a file to write.")
    if not target.parent.is_dir():
        raise ModelError(f"The folder {target.parent} does not exist. Make it or choose another.")
    if not os.access(target.parent, os.W_OK):
        raise ModelError(f"The folder {target.parent} is not writable. Choose another.")
    return target


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A scratch file that takes the place of ``path`` only once it is whole."""
    target = check_writable(path).resolve()
    scratch = target.with_name(f".{uuid4().hex}.tmp")
    try:
        yield scratch
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


def save(dt: xr.DataTree, path: str | os.PathLike[str]) -> None:
    """Write a result as netCDF. An existing file is replaced only once the new one is whole.

    Examples
    --------
    >>> import pm_earlystop as pes
    >>> pes.save(pes.fit(pes.datasets.diabetes_model(pairwise=False)), "fit.nc")
    >>> pes.load("fit.nc").attrs["status"]
    'stopped'
    """
    require(dt)
    with replacing(path) as scratch:
        dt.to_netcdf(scratch, engine="h5netcdf")


def load(path: str | os.PathLike[str]) -> xr.DataTree:
    """Read a saved result into memory, after checking that it is one. See `save`."""
    source = Path(path).expanduser()
    if not source.is_file():
        raise ModelError(f"There is no file {source}.")
    try:
        with xr.open_datatree(source, engine="h5netcdf") as opened:
            dt = opened.load()
    except (OSError, ValueError, KeyError) as error:
        raise ModelError(
            f"{source} is not a whole netCDF file: it is truncated, damaged or of another kind. "
            "Copy or save it again."
        ) from error
    require(dt)
    return upgraded(dt)
