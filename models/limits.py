"""Refuses a request at once where it would otherwise exhaust the machine."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil

MOST_COEFFICIENTS = 3_000
MOST_ATOMS = 100_000
CGROUP = Path("/sys/fs/cgroup")
# A container's limit, its use, and the part of that which is a cache: in cgroups 2, and in 1.
_CONTAINERS = (
    ("memory.max", "memory.current", "inactive_file"),
    ("memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes", "total_inactive_file"),
)


def available_bytes() -> int:
    """The machine's free memory, or the container's, which psutil does not see."""
    free = psutil.virtual_memory().available
    for limit, used, cache in _CONTAINERS:
        with suppress(OSError, ValueError):  # no such container, or the limit is "max"
            spare = int((CGROUP / limit).read_text()) - int((CGROUP / used).read_text())
            with suppress(OSError, ValueError):
                words = (CGROUP / limit).with_name("memory.stat").read_text().split()
                spare += int(words[words.index(cache) + 1])
            free = min(free, spare)
    return free


def check_memory(floats: float, what: str, mend: str) -> None:
    """Raise if this many floats exceed the memory that is available now."""
    needed, available = 8 * floats / 1e9, available_bytes() / 1e9
    if needed > available:
        raise MemoryError(f"{what} needs {needed:.3g} GB, and {available:.3g} GB is free. {mend}")


def check_coefficients(count: int, name: str, mend: str) -> None:
    """A term's coefficients are factored together, at a cost that is cubic in their number."""
    if count > MOST_COEFFICIENTS:
        raise ValueError(
            f"{name} has {count:,} coefficients, and the limit is {MOST_COEFFICIENTS:,}. {mend}"
        )


def check_count(name: str, count: Any, least: int) -> int:
    if isinstance(count, bool) or not isinstance(count, int | np.integer) or count < least:
        raise ValueError(f"{name}={count!r} must be a whole number, {least} or more.")
    return int(count)
