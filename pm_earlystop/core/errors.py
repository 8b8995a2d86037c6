"""The package's exception and warning."""


class ModelError(ValueError):
    """A model, data set or setting that cannot be used. The message gives the remedy."""


class StoppingWarning(UserWarning):
    """A fit or study ended without the answer that was asked for."""
