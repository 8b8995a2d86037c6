"""What the plots draw, and that every backend can draw it."""

import io
import json

import numpy as np
import pymc as pm
import pytest
import samples
from arviz_base.labels import MapLabeller
from bokeh.embed import json_item

import pm_earlystop as pes

PATH_PLOTS = ["plot_discrepancy", "plot_path", "plot_equivalence", "plot_shrinkage"]
CASES = [
    *(
        (name, "everything", {})
        for name in (
            *PATH_PLOTS,
            "plot_error",
            "plot_calibration",
            "plot_learning_curve",
            "plot_tradeoff",
        )
    ),
    *(
        ("plot_sensitivity", "everything", {"sweep": sweep})
        for sweep in ("scale", "start", "rule", "power")
    ),
    *((name, "one_point", {}) for name in PATH_PLOTS),
    ("plot_error", "no_path", {}),
    ("plot_images", "image", {}),
    ("plot_raking", "raked", {}),
    ("plot_stream", "stream", {}),
]


@pytest.mark.filterwarnings("ignore:Glyph")
@pytest.mark.parametrize("backend", ["matplotlib", "plotly", "bokeh"])
@pytest.mark.parametrize(("plot", "kind", "options"), CASES)
def test_every_plot_renders_with_awkward_labels(plot, kind, options, backend):
    collection = getattr(pes, plot)(samples.KINDS[kind](), backend=backend, **options)
    figure = collection.viz["figure"].item()
    assert set(collection.viz.children) - {"xlabel", "ylabel", "title"}
    if backend == "matplotlib":
        figure.savefig(io.BytesIO(), format="svg")
    elif backend == "plotly":
        assert "<img" not in json.dumps(json.loads(figure.to_json()))
    else:
        assert "$$" not in json.dumps(json_item(figure))


def drawn(collection, visual):
    return collection.viz[visual]["artists"].values.tolist()


def test_the_error_plot_shows_the_curve_and_one_line_for_rules_that_stop_together():
    dt = samples.everything()
    collection = pes.plot_error(dt, backend="none")
    for visual in ("mean", "true"):
        np.testing.assert_allclose(
            10 ** drawn(collection, visual)[0]["y"], dt["error_curve"][visual]
        )
    stops = pes.summary(dt).query("reached")["iteration"]
    assert [line["x"] for line in drawn(collection, "stops")] == list(stops.unique())
    assert stops.nunique() < len(stops)


def test_selection_labellers_visuals_and_collections_follow_arviz():
    dt, name = samples.everything(), "<img> $b$|g"
    options = {"var_names": name, "coords": {"iteration": ["年齢"]}}
    collection = pes.plot_path(
        dt,
        backend="none",
        labeller=MapLabeller({name: "slope"}),
        visuals={"map": False, "iterates": {"width": 7}},
        **options,
    )
    (line,) = drawn(collection, "iterates")
    np.testing.assert_allclose(line["y"], dt["iterates"][name][:, 3])
    assert (line["width"], drawn(collection, "title")[0]["string"]) == (7, "slope[年齢]")
    assert "map" not in collection.viz
    assert "map" in pes.plot_path(dt, plot_collection=collection, **options).viz


def test_of_many_parameters_those_that_moved_most_are_shown():
    y = np.zeros(100_000)
    y[[7, 70_000]] = 400, -300
    with pm.Model():
        pm.Normal("y", pm.Normal("b", shape=y.size), 1, observed=y)
        dt = pes.fit(stop=12)
    titles = [each["string"] for each in drawn(pes.plot_path(dt, backend="none"), "title")]
    assert titles[:2] == ["b[7]", "b[70000]"]
    assert drawn(pes.plot_shrinkage(dt, backend="none"), "stop")[0]["x"].size == 20
    assert pes.report(dt, "large.html").stat().st_size < 400_000


@pytest.mark.parametrize("shape", [(30,), (5, 6, 7)])
def test_signals_and_volumes_are_drawn(shape):
    assert len(drawn(pes.plot_images(samples.image(shape), backend="none"), "image")) >= 4


def test_a_missing_group_names_the_function_that_makes_it():
    with pytest.raises(pes.ModelError, match="check_stopping or study"):
        pes.plot_error(samples.one_point())
