"""Methods and rules: from the user's shorthand to objects, and to and from stored settings."""

import dataclasses
from collections.abc import Mapping
from numbers import Integral
from typing import Any, cast
from uuid import uuid4

import numpy as np

from ...core.errors import ModelError
from ...core.path.methods import METHODS, SGD, Method
from ...core.path.rules import (
    RULES,
    AdjustedChiSquared,
    ChiSquared,
    Convergence,
    Deviance,
    Holdout,
    Iteration,
)
from ...core.problem.problem import Problem

_BUILT_IN = {
    kind.__name__: kind for kind in (*METHODS.values(), *RULES.values(), Convergence, Iteration)
}
_USERS_OWN: dict[str, Any] = {}
"""The user's own methods and rules, which a result can name but cannot store."""

STUDIED = ("chi2", "chi2_df", "deviance", "chi2_adjusted", "loo")


def name_of(choice: Any) -> str:
    return str(getattr(choice, "name", type(choice).__name__))


def as_method(method: Any) -> Method:
    if isinstance(method, str) and method.lower() in METHODS:
        return METHODS[method.lower()]()
    if isinstance(method, Method) and not isinstance(method, type):
        return method
    raise ModelError(
        f"method must be one of {list(METHODS)}, or an object with an iterate(problem) method, "
        f"such as pes.GradientAscent(); got {method!r}."
    )


def as_rule(stop: Any) -> Any:
    if stop is None:
        return Convergence()
    if isinstance(stop, Integral) and not isinstance(stop, bool):
        return Iteration(int(stop))
    if isinstance(stop, str) and stop.lower() in RULES:
        return RULES[stop.lower()]()
    if (hasattr(stop, "reached") or hasattr(stop, "watch")) and not isinstance(stop, type):
        return stop
    raise ModelError(
        f"stop must be one of {list(RULES)}, an iteration number, None, or an object with a "
        f"reached(state) method, such as pes.ChiSquared(); got {stop!r}."
    )


def as_rules(stop: Any) -> list[Any]:
    """One rule or several. The first decides the estimate."""
    several = isinstance(stop, list | tuple) and stop
    return [as_rule(each) for each in stop] if several else [as_rule(stop)]


def _obstacle(rule: Any, problem: Problem) -> str | None:
    return rule.obstacle(problem) if hasattr(rule, "obstacle") else None


def watched(
    chosen: list[Any], problem: Problem, method: Method, everything: bool
) -> dict[str, Any]:
    """The chosen rules, then the textbook rule or, with ``everything``, all that apply.

    Deviance stands in for a chi-squared that has no meaning. Holdout stands in for the default
    where there is no likelihood, or where SGD was chosen because the curvature is too dear.
    """
    rules: dict[str, Any] = {}
    blind = isinstance(method, SGD) and not problem.affordable
    for rule in chosen:
        if isinstance(rule, ChiSquared) and rule.level is None and _obstacle(rule, problem):
            rule = rule if _obstacle(Deviance(), problem) else Deviance()
        if isinstance(rule, AdjustedChiSquared) and (_obstacle(rule, problem) or blind):
            rule = Holdout()
        if obstacle := _obstacle(rule, problem):
            raise ModelError(
                f"stop={name_of(rule)!r} cannot be used: {obstacle}. Use the default rule."
            )
        name = name_of(rule)
        while name in rules and rules[name] != rule:
            name += "_"
        rules[name] = rule
    textbook = "chi2" if problem.likelihood.has_chi2 else "deviance"
    for name in STUDIED if everything and not blind else (textbook,):
        if name not in rules and not _obstacle(RULES[name](), problem):
            rules[name] = RULES[name]()
    return rules


def stored(choice: Any) -> dict[str, Any]:
    """A method or rule as JSON."""
    kind = type(choice).__name__
    if _BUILT_IN.get(kind) is type(choice):
        settings = {f.name: getattr(choice, f.name) for f in dataclasses.fields(cast(Any, choice))}
        return {"class": kind} | {
            k: v.item() if isinstance(v, np.generic) else v for k, v in settings.items()
        }
    token = next((key for key, known in _USERS_OWN.items() if known is choice), uuid4().hex)
    _USERS_OWN[token] = choice
    return {"class": kind, "own": token}


def restored(settings: Mapping[str, Any]) -> Any:
    if "own" not in settings:
        return _BUILT_IN[settings["class"]](**{k: v for k, v in settings.items() if k != "class"})
    if settings["own"] not in _USERS_OWN:
        raise ModelError(
            f"This result was made in another process with your own {settings['class']}, which a "
            "file cannot hold. Run pes.study again with that object."
        )
    return _USERS_OWN[settings["own"]]
