"""All that the package takes from PyMC by a private name. Check it at each release of PyMC."""

from pymc.distributions.transforms import _default_transform as default_transform

__all__ = ["default_transform"]
