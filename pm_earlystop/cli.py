"""The ``pm-earlystop`` command. Heavy imports wait until the arguments are known to be good."""

import argparse
import json
import runpy
import sys
import textwrap
import traceback
import warnings
from collections.abc import Sequence
from contextlib import redirect_stdout
from importlib.metadata import version
from pathlib import Path
from typing import Any, NoReturn

import pm_earlystop as pes

FAILED, MISUSED, NOT_STOPPED, INTERRUPTED = 1, 2, 3, 130
_WIDTH = 96  # Of the findings: about that of the table below them.
_EXTRAS = {"bambi": "bambi", "dask": "dask", "distributed": "dask", "nutpie": "nutpie"}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(MISUSED, f"error: {message}. See {self.prog} --help.\n")


def _stop(text: str) -> str | int | None:
    return None if text.lower() == "none" else int(text) if text.isdecimal() else text


def _assignment(text: str) -> tuple[str, Any]:
    name, _, value = text.rpartition("=")
    try:
        return name, json.loads(value)
    except ValueError:
        message = f"expected NAME=NUMBER or NAME=[1,2], not {text!r}"
        raise argparse.ArgumentTypeError(message) from None


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        "pm-earlystop", description="Early stopping as a prior, on your own PyMC model."
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {version(__package__)}")
    command = parser.add_subparsers(dest="command", required=True, metavar="COMMAND").add_parser
    demo = command("demo", help="study the diabetes data, and score the stops on held-out rows")
    study = command("study", help="study the model in a Python file")
    robust = command("sensitivity", help="try other priors on the model in a Python file")
    report = command("report", help="summarise a saved result, and write its report")
    add = report.add_argument
    add("source", metavar="SAVED.nc", type=Path, help="a file written by --save or pes.save")
    rules = "chi2_adjusted (default), chi2, chi2_df, deviance, loo, holdout, an iteration, or none"
    for each, seed in ((demo, 1), (study, None), (robust, None)):
        add = each.add_argument
        add("--method", help="flow, sparse_flow, em, gd, cg, lbfgs or sgd; the model decides")
        add("--stop", type=_stop, default="chi2_adjusted", help=rules)
        add("--seed", type=int, default=seed, help="makes the run repeatable")
        add("--save", type=Path, metavar="FILE.nc", help="write the result as netCDF")
        add("--quiet", action="store_true", help="show no progress")
    for add in (demo.add_argument, study.add_argument):
        add("--max-iter", type=int, metavar="N", help="the last iteration allowed")
    by_name: Any = {"action": "append", "type": _assignment, "metavar": "NAME=VALUE"}
    names: Any = {"action": "append", "metavar": "NAME"}
    for add in (study.add_argument, robust.add_argument):
        add(
            "source",
            metavar="MODEL.py",
            type=Path,
            help="a file that defines `model`, run as Python",
        )
        add("--shrink", **names, help="a variable to shrink; may be repeated")
        add("--focus", **names, help="what the study is about; may be repeated")
        add(
            "--free",
            action=argparse.BooleanOptionalAction,
            help="free clear effects from the scale",
        )
        add("--start", **by_name, help="where a variable starts; may be repeated")
        add("--held", **by_name, help="a value to hold a variable at; may be repeated")
        add("--potentials", choices=["likelihood", "prior"], help="which side Potentials belong to")
        add(
            "--posterior",
            choices=["exact", "laplace", "nuts"],
            help="how to draw from the posterior",
        )
    add("--quantity", **names, dest="quantities", help="a variable to follow; may be repeated")
    add("--draws", type=int, metavar="N", help="draws from each posterior")
    for each in (demo, study, robust, report):
        words = "write the report" + ("; by default SAVED.html" if each is report else "")
        each.add_argument("--output", "-o", type=Path, metavar="FILE.html", help=words)
        each.add_argument("--json", action="store_true", help="print the summary as JSON")
    return parser


def _load(source: Path) -> dict[str, Any]:
    """The names that a file defines, among which is ``model``."""
    if not source.is_file():
        raise pes.ModelError(f"There is no file {source}.")
    sys.path.insert(0, str(source.resolve().parent))
    try:
        names = runpy.run_path(str(source))
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(source)]
        where = f"{source}, line {lines[-1]}" if lines else source
        extra = _EXTRAS.get(error.name or "") if isinstance(error, ModuleNotFoundError) else None
        remedy = f". Install the extra pm_earlystop[{extra}]." if extra else ""
        raise pes.ModelError(f"{where}: {type(error).__name__}: {error}{remedy}") from error
    if "model" not in names:
        raise pes.ModelError(
            f"{source} does not define `model`. Write `with pm.Model() as model:` at its top level."
        )
    return names


def _held_out_errors(dt: Any, model: Any) -> dict[str, float]:
    """The root mean squared error on the demo's test rows, at each stop and at both ends."""
    test = pes.datasets.diabetes_split()[1]
    data, y = {"X": test.drop(columns="y")}, test["y"].to_numpy()
    ends = {"start": pes.fit(model, stop=0), "maximum likelihood": pes.fit(model, stop=None)}
    fits = {name: pes.predict(each, model, data=data) for name, each in ends.items()}
    for rule in dt["stops"]["rule"].to_numpy():
        fits[str(rule)] = pes.predict(dt, model, data=data, rule=rule)
    return {name: float(((fit["y"] - y) ** 2).mean() ** 0.5) for name, fit in fits.items()}


def _run(arguments: argparse.Namespace) -> tuple[Any, dict[str, Any]]:
    from .results.tree import check_writable

    source, save = getattr(arguments, "source", None), getattr(arguments, "save", None)
    output = arguments.output
    if arguments.command == "report" and not output:
        output = arguments.source.with_suffix(".html")
    paths = [check_writable(path).resolve() for path in (output, save) if path]
    paths += [source.resolve()] if source else []
    if len(set(paths)) < len(paths):
        raise pes.ModelError("The input, --output and --save must be different files.")
    extra: dict[str, Any] = {}
    if arguments.command == "report":
        dt = pes.load(arguments.source)
    else:
        given = vars(arguments).get
        names = ("method", "stop", "shrink", "focus", "free", "potentials", "posterior")
        options: Any = {name: given(name) for name in names}
        options |= {name: dict(given(name) or ()) or None for name in ("start", "held")}
        options |= {"random_seed": given("seed"), "progressbar": not given("quiet")}
        defined = _load(source) if source else {"model": pes.datasets.diabetes_model()}
        model = defined["model"]
        if arguments.command == "sensitivity":
            options |= {name: given(name) for name in ("quantities", "draws")}
            dt = pes.sensitivity(model, priors=defined.get("alternatives"), **options)
        else:
            dt = pes.study(model, max_iter=given("max_iter"), **options)
        if arguments.command == "demo":
            extra["held_out_rmse"] = _held_out_errors(dt, model)
    if save:
        pes.save(dt, save)
        extra["saved"] = str(save.expanduser().resolve())
    if output:
        subject = f"study: {source.stem}" if source else "on the diabetes data"
        kind = "Prior sensitivity" if arguments.command == "sensitivity" else "Early stopping"
        extra["report"] = str(pes.report(dt, output, title=f"{kind} {subject}"))
    return dt, extra


def _show(dt: Any, extra: dict[str, Any], as_json: bool) -> None:
    table, sentences = pes.summary(dt), pes.findings(dt)
    others = pes.summary(dt, kind="alternatives") if "sensitivity_prior" in dt.children else None
    if as_json:
        rows = json.loads(table.reset_index().to_json(orient="records"))
        if others is not None:
            extra["alternatives"] = json.loads(others.reset_index().to_json(orient="records"))
        head = {"status": dt.attrs["status"], "seed": int(dt.attrs["seed"])}
        print(json.dumps(head | {"findings": sentences, "summary": rows} | extra, indent=2))
        return
    print(textwrap.fill(" ".join(sentences), _WIDTH), end="\n\n")
    if others is not None:
        first = others.loc[others.index.unique("quantity")[:1], "mean":"p_positive"]
        print(first.to_string(float_format="{:.3g}".format, index_names=False), end="\n\n")
        table = table[["mean", "lower", "upper", "diagnosis"]]
    reference = table.get("reference")
    unshown = ["reference", "regret_mcse", "p_value_mcse", "reached"]
    table = table.drop(columns=unshown, errors="ignore").dropna(axis=1, how="all")
    table = table.drop(columns="diagnosis") if "verdict" in table else table
    print(table.to_string(float_format="{:.3g}".format, index_names=False))
    if reference is not None:
        print(f"\nVerdicts from: {reference.iloc[0]}")
    if "held_out_rmse" in extra:
        print("\nRoot mean squared error on the 221 held-out patients:")
        for name, error in extra["held_out_rmse"].items():
            print(f"  {name:<20}{error:6.1f}")
    for key in ("saved", "report"):
        if key in extra:
            print(f"\n{key.capitalize()}: {extra[key]}")


def _one_line(message: object) -> str:
    return " ".join(str(message).split())


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        # Only the summary goes to standard output, whatever the model's file or a sampler prints.
        with redirect_stdout(sys.stderr), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: print(f"warning: {_one_line(message)}")
            dt, extra = _run(arguments)
        _show(dt, extra, arguments.json)
    except KeyboardInterrupt:
        print("error: interrupted", file=sys.stderr)
        return INTERRUPTED
    except Exception as error:
        kind = "" if isinstance(error, pes.ModelError) else f"{type(error).__name__}: "
        print(f"error: {kind}{_one_line(error)}", file=sys.stderr)
        return FAILED
    if arguments.command == "report":
        return 0
    return INTERRUPTED if dt.attrs.get("partial") else NOT_STOPPED if "message" in dt.attrs else 0
