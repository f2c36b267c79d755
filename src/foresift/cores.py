"""How many workers the machine has room for."""

from __future__ import annotations


def usable_cores() -> int:
    """Count the cores that this process may use, within its affinity mask and a container's CPU quota."""
    from loky import cpu_count

    return int(cpu_count())
