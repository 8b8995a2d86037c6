"""Methods and rules: from the user's shorthand to objects, and to and from stored settings."""

import dataclasses
from collections.abc import Mapping
from typing import Any, cast
from uuid import uuid4

import numpy as np

from ...core.errors import ModelError
from ...core.path.methods import METHODS
from ...core.path.rules import RULES
from ...core.path.rules.fixed import Convergence, Iteration

_BUILT_IN = {
    kind.__name__: kind for kind in (*METHODS.values(), *RULES.values(), Convergence, Iteration)
}
_USERS_OWN: dict[str, Any] = {}
"""The user's own methods and rules, which a result can name but cannot store."""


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
