"""From the user's shorthand or plain objects to methods and rules, and which rules to follow."""

from collections.abc import Iterator, Sequence
from numbers import Integral
from typing import Any

from ..errors import ModelError
from ..problem.problem import Problem
from ..problem.state import State
from .method import Method
from .methods import METHODS
from .rule import Rule
from .rules import RULES
from .rules.fixed import Convergence, Iteration

STUDIED = ("chi2", "chi2_df", "deviance", "chi2_adjusted", "loo")


class OwnMethod(Method):
    """A user's plain object that has ``iterate``."""

    def __init__(self, own: Any) -> None:
        self.own, self.name = own, _name_of(own)

    def iterate(self, problem: Problem) -> Iterator[State]:
        return iter(self.own.iterate(problem))


class OwnRule(Rule):
    """A user's plain object that has ``reached``."""

    def __init__(self, own: Any) -> None:
        self.own, self.name = own, _name_of(own)

    def reached(self, state: State) -> Any:
        return self.own.reached(state)


def _name_of(own: Any) -> str:
    return str(getattr(own, "name", type(own).__name__))


def as_method(method: Any) -> Method:
    if isinstance(method, str) and method.lower() in METHODS:
        return METHODS[method.lower()]()
    if hasattr(method, "iterate") and not isinstance(method, type):
        return method if isinstance(method, Method) else OwnMethod(method)
    raise ModelError(
        f"method must be one of {list(METHODS)}, or an object with an iterate(problem) method, "
        f"such as pes.GradientAscent(); got {method!r}."
    )


def as_rule(stop: Any) -> Rule:
    if stop is None:
        return Convergence()
    if isinstance(stop, Integral) and not isinstance(stop, bool):
        return Iteration(int(stop))
    if isinstance(stop, str) and stop.lower() in RULES:
        return RULES[stop.lower()]()
    if hasattr(stop, "reached") and not isinstance(stop, type):
        return stop if isinstance(stop, Rule) else OwnRule(stop)
    raise ModelError(
        f"stop must be one of {list(RULES)}, an iteration number, None, or an object with a "
        f"reached(state) method, such as pes.ChiSquared(); got {stop!r}."
    )


def as_rules(stop: Any) -> list[Rule]:
    """One rule or several. The first decides the estimate."""
    several = isinstance(stop, list | tuple) and stop
    return [as_rule(each) for each in stop] if several else [as_rule(stop)]


def watched(
    chosen: Sequence[Rule], problem: Problem, method: Method, everything: bool
) -> dict[str, Rule]:
    """The chosen rules, then the textbook rule or, with ``everything``, all that apply."""
    rules: dict[str, Rule] = {}
    for rule in (each.suited(problem, method) for each in chosen):
        if obstacle := rule.obstacle(problem):
            raise ModelError(f"stop={rule.name!r} cannot be used: {obstacle}. Use the default.")
        name = rule.name
        while name in rules and rules[name] != rule:
            name += "_"
        rules[name] = rule
    textbook = "chi2" if problem.likelihood.has_chi2 else "deviance"
    for name in STUDIED if everything and not method.is_blind(problem) else (textbook,):
        if name not in rules and not RULES[name]().obstacle(problem):
            rules[name] = RULES[name]()
    return rules
