"""The table of models, filled by the `entry` decorator."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import bambi as bmb
import pymc as pm

type Builder = Callable[[], pm.Model | bmb.Model]


@dataclass(frozen=True)
class Entry:
    """A model and its expected roles.

    `roles` maps a free variable's name, or one element such as ``"beta[0]"``, to ``"shrunk"``,
    ``"fitted"`` or ``"held"``. A variable whose role is arguable is left out.
    """

    name: str
    build: Builder
    roles: dict[str, str]

    def pymc_model(self) -> pm.Model:
        """Build the model afresh, and return its PyMC graph even if it is a Bambi model."""
        model = self.build()
        if isinstance(model, bmb.Model):
            model.build()
            return model.backend.model
        return model


CORPUS: dict[str, Entry] = {}


def entry(
    *, shrunk: Sequence[str] = (), fitted: Sequence[str] = (), held: Sequence[str] = ()
) -> Callable[[Builder], Builder]:
    """Register a function that builds a model, under the function's name."""
    groups = {"shrunk": shrunk, "fitted": fitted, "held": held}
    roles = {label: role for role, labels in groups.items() for label in labels}

    def register(build: Builder) -> Builder:
        if build.__name__ in CORPUS:
            raise ValueError(f"The corpus already has a model named {build.__name__!r}.")
        CORPUS[build.__name__] = Entry(build.__name__, build, roles)
        return build

    return register


def elements(name: str, start: int, stop: int) -> list[str]:
    """Label the elements of a vector from `start` up to, but not including, `stop`."""
    return [f"{name}[{index}]" for index in range(start, stop)]
