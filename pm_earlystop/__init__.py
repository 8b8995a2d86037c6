"""Early stopping as a prior, on your own PyMC model.

Names load on first use, so that the command line answers at once and reading a saved result
needs no PyMC import.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
