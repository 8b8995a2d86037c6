"""The stored format."""

from pathlib import Path

import arviz as az
import numpy as np
import pytest
import samples
import xarray as xr

import pm_earlystop as pes

STORED = Path(__file__).parents[1] / "data"


@pytest.mark.parametrize("kind", samples.KINDS)
def test_every_result_survives_netcdf(kind):
    dt = samples.KINDS[kind]()
    dt.to_netcdf("result.nc")
    loaded = az.from_netcdf("result.nc")
    xr.testing.assert_identical(loaded, dt)
    assert pes.summary(loaded).equals(pes.summary(dt))


def test_a_result_of_format_one_opens_whole_without_its_model():
    dt = pes.load(STORED / "format_1.nc")
    assert pes.summary(dt).loc["chi2_adjusted", "verdict"] == "ok"
    assert {"checks", "comparison", "calibration", "sensitivity", "learning_curve"} <= set(
        dt.children
    )
    stored = az.from_netcdf(STORED / "format_1.nc")
    assert "posterior" not in dt
    assert len(dt.children) == len(stored.children)
    for name, group in stored.children.items():
        judges = "reference" if name == "posterior" else f"reference_{name}"
        xr.testing.assert_identical(dt[name if name in dt else judges].dataset, group.dataset)
    # Opened by ArviZ, it is not taken for the model's own posterior either.
    assert pes.summary(stored, kind="estimates")["mean"].isna().all()
    assert pes.report(dt, "report.html").read_text(encoding="utf-8").count("<figure>") == 10
    np.testing.assert_allclose(
        pes.predict(dt, samples.awkward_model())["y"], dt["estimate"]["prior_scale"]
    )


def test_a_stream_of_format_one_continues():
    stream, fresh = (
        pes.Stream.load(STORED / "stream_1.npz", samples.awkward_model()),
        samples.stream(),
    )
    found, expected = (
        each.update({"X": samples.X, "y": samples.Y})["y"] for each in (stream, fresh)
    )
    assert stream.rows == 120
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_newer_truncated_and_foreign_files_are_refused():
    newer = samples.one_point().copy()
    newer.attrs = newer.attrs | {"format_version": 99}
    newer.to_netcdf("newer.nc")
    xr.DataTree.from_dict({"posterior": xr.Dataset({"a": 1})}).to_netcdf("foreign.nc")
    Path("cut.nc").write_bytes(Path("newer.nc").read_bytes()[:5000])
    for name, words in (
        ("newer", "Upgrade"),
        ("foreign", "not a pm_earlystop result"),
        ("cut", "truncated"),
        ("absent", "no file"),
    ):
        with pytest.raises(pes.ModelError, match=words):
            pes.load(f"{name}.nc")


def test_a_failed_save_leaves_the_old_file_and_no_litter():
    pes.save(samples.one_point(), "result.nc")
    broken = samples.one_point().copy()
    broken.attrs = broken.attrs | {"bad": None}
    with pytest.raises(TypeError):
        pes.save(broken, "result.nc")
    assert [path.name for path in Path().iterdir()] == ["result.nc"]
    assert pes.load("result.nc").attrs["status"] == "stopped_at_start"
