"""The delay that the admin allows for the jobs of an accounting group."""

from collections.abc import Mapping


def default_delay_s(max_delays_s: Mapping[str, int], group: str | None) -> int | None:
    """That of the group, or else of the nearest one above it. HTCondor ignores letter case."""
    dotted = f"{(group or '').lower()}."
    above = [name for name in max_delays_s if dotted.startswith(f"{name.lower()}.")]
    return max_delays_s[max(above, key=len)] if above else None
