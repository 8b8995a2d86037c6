"""The package's exception and warning."""

from collections.abc import Iterator
from contextlib import contextmanager


class ModelError(ValueError):
    """A model, data set or setting that cannot be used. The message gives the remedy."""


class StoppingWarning(UserWarning):
    """A fit or study ended without the answer that was asked for."""


@contextmanager
def blaming(message: str) -> Iterator[None]:
    """Turn NumPy's complaints about shapes and indices into ``message``, in place of its ``{}``."""
    try:
        yield
    except ModelError:
        raise
    except (ValueError, IndexError, AssertionError) as error:
        raise ModelError(message.replace("{}", str(error))) from error
