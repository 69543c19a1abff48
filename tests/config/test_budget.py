import pytest

from overlay.config.budget import current_budget
from overlay.config.schema import BudgetConfig
from overlay.config.units import instant


@pytest.mark.parametrize(
    ("per", "now", "start", "end"),
    [
        ("day", "2028-02-28T23:59:59", "2028-02-28", "2028-02-29"),
        ("day", "2027-01-01T00:30+01:00", "2026-12-31", "2027-01-01"),
        ("week", "2027-01-03T12:00", "2026-12-28", "2027-01-04"),
        ("week", "2027-01-04", "2027-01-04", "2027-01-11"),
        ("month", "2026-12-31T23:59:59", "2026-12-01", "2027-01-01"),
        ("month", "2027-01-01", "2027-01-01", "2027-02-01"),
        ("quarter", "2027-12-01", "2027-10-01", "2028-01-01"),
        ("year", "2027-06-15", "2027-01-01", "2028-01-01"),
    ],
)
def test_a_period_follows_the_calendar_in_utc(per, now, start, end):
    budget = current_budget(BudgetConfig(amount=50, per=per), instant(now), first_seen_at=0)
    assert (budget.starts_at, budget.ends_at) == (instant(start), instant(end))
    assert (budget.unit, budget.released_by(instant(now))) == ("money", 50)


@pytest.mark.parametrize(("starts_at", "released"), [(0, 75), (None, 50), (800, 0)])
def test_a_paced_budget_starts_when_told_or_when_its_site_was_first_seen(starts_at, released):
    budget = current_budget(BudgetConfig(core_hours=100, starts_at=starts_at, ends_at=1000), 750, first_seen_at=500)
    assert (budget.unit, budget.released_by(750), budget.released_by(2000)) == ("core_hours", released, 100)


def test_a_budget_that_ended_before_its_site_was_seen_still_has_a_window():
    budget = current_budget(BudgetConfig(amount=0, ends_at=1000), 2000, first_seen_at=2000)
    assert budget.starts_at < budget.ends_at == 1000
    assert (budget.unit, budget.amount) == ("money", 0)
