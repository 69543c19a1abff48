"""How amounts and outside text appear in reasons and messages."""

from datetime import UTC, datetime


def span(seconds: float) -> str:
    """A duration in its two largest units, as the configuration would write it: `1h30m`."""
    left = max(0, round(seconds))
    parts: list[str] = []
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60), ("s", 1)):
        count, left = divmod(left, size)
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return "".join(parts[:2]) or "0s"


def moment(unix_time: float) -> str:
    if not 0 <= unix_time < 2**37:  # as after a job that declares a million years
        return "a time out of range"
    return datetime.fromtimestamp(unix_time, UTC).strftime("%Y-%m-%d %H:%M:%S UTC")


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def one_line(text: str, limit: int = 400) -> str:
    """Someone else's output, made safe for a log line or a terminal. The end is kept: causes come last."""
    flat = " ".join("".join(c if c.isprintable() else " " for c in text[-4 * limit :]).split())
    return flat if len(flat) <= limit else "..." + flat[-limit:]
