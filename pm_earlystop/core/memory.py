"""Refusing work that cannot fit in memory before it starts."""

from .errors import ModelError

_ALWAYS_FITS = 2e8  # Bytes. Smaller jobs skip the query, which costs an import.


def require_memory(numbers: float, what: str, remedy: str) -> None:
    """Refuse ``what`` if it needs more floating-point ``numbers`` than there is room for."""
    needed = 8.0 * numbers
    if needed > _ALWAYS_FITS and needed > (free := _free_bytes()):
        raise ModelError(
            f"{what} would need about {needed / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB "
            f"is free. {remedy}"
        )


def _free_bytes() -> float:
    import psutil

    free, process = psutil.virtual_memory().available, psutil.Process()
    if hasattr(psutil, "RLIMIT_AS") and (cap := process.rlimit(psutil.RLIMIT_AS)[0]) > 0:
        free = min(free, cap - process.memory_info().vms)
    return float(max(free, 0))
