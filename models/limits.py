"""Refuses a request at once where it would otherwise exhaust the machine."""

import psutil

MOST_COEFFICIENTS = 3_000


def check_memory(floats: float, what: str, mend: str) -> None:
    """Raise if this many floats exceed the memory that is available now."""
    needed, available = 8 * floats / 1e9, psutil.virtual_memory().available / 1e9
    if needed > available:
        raise MemoryError(f"{what} needs {needed:.3g} GB, and {available:.3g} GB is free. {mend}")


def check_coefficients(count: int, name: str, mend: str) -> None:
    """A term's coefficients are factored together, at a cost that is cubic in their number."""
    if count > MOST_COEFFICIENTS:
        raise ValueError(
            f"{name} has {count:,} coefficients, and the limit is {MOST_COEFFICIENTS:,}. {mend}"
        )
