"""The window of time that a configured budget covers now."""

from datetime import UTC, datetime, timedelta

from overlay.config.schema import BudgetConfig
from overlay.model.site import Budget

MONTHS = {"month": 1, "quarter": 3, "year": 12}


def current_budget(config: BudgetConfig, now: float, first_seen_at: float) -> Budget:
    """With nothing spent yet. A paced budget without `from` starts when its site was first seen."""
    if config.per is None:
        assert config.ends_at is not None
        ends_at = config.ends_at
        starts_at = min(first_seen_at if config.starts_at is None else config.starts_at, ends_at - 1)
    else:
        starts_at, ends_at = _period(config.per, now)
    return Budget(
        unit="core_hours" if config.amount is None else "money",
        amount=config.amount or config.core_hours or 0.0,
        starts_at=starts_at,
        ends_at=ends_at,
        paced=config.per is None,
    )


def _period(per: str, now: float) -> tuple[float, float]:
    today = datetime.fromtimestamp(now, UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    if per in MONTHS:
        first = (today.year * 12 + today.month - 1) // MONTHS[per] * MONTHS[per]
        start, end = (datetime(n // 12, n % 12 + 1, 1, tzinfo=UTC) for n in (first, first + MONTHS[per]))
    else:
        start = today - timedelta(days=today.weekday() if per == "week" else 0)
        end = start + timedelta(days=7 if per == "week" else 1)
    return start.timestamp(), end.timestamp()
