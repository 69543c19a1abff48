"""What `status` and `explain` say of jobs that are put off, or may be."""

from collections.abc import Iterable

from msgspec import Struct

from overlay.model.job import JobClass
from overlay.model.plan import Plan, Route
from overlay.model.wording import moment, span
from overlay.pool.messages import JobReport

WHO = {"job": "It", "workflow": "Its workflow", "group": "Its group's default"}


class Deferred(Struct, frozen=True):
    jobs: int = 0
    next_at: int | None = None  # the earliest of their releases


def deferred(plan: Plan, jobs: Iterable[JobClass], now: float) -> Deferred:
    until = {route.job_class: at for route in plan.routes if (at := route.not_before or 0) > now}
    return Deferred(sum(job.count for job in jobs if job.id in until), min(until.values(), default=None))


def put_off(report: JobReport, route: Route | None, now: float) -> str | None:
    """The route that the job carries comes first: the daemon has a timetable, which a plan made afresh has not."""
    if report.not_before:
        return f"it is put off until {moment(report.not_before)}: {report.wait_reason}"
    if route and route.not_before and route.not_before > now:
        return f"a plan made now puts it off until {moment(route.not_before)}: {route.reason}"
    return None


def allowance(report: JobReport, unread: str | None) -> str:
    """`unread` is why the graph of its workflow is not known."""
    job, leeway, said = report.job_class, report.leeway, []
    if job is None:
        return ""
    if leeway and leeway.problem:
        whose = "its workflow's" if leeway.set_by == "workflow" else "its"
        said.append(f"It is never put off, as {whose} {leeway.problem}.")
    elif leeway and not leeway.allows:
        said.append(f"{WHO[leeway.set_by]} allows no delay.")
    elif leeway:
        terms = [f"allows a delay of {span(leeway.max_delay_s)}"] if leeway.max_delay_s else []
        terms += [f"is to be done by {moment(leeway.deadline)}"] if leeway.deadline else []
        start = f", so it is to start by {moment(job.start_by)}" if job.start_by else ""
        said.append(f"{WHO[leeway.set_by]} {' and '.join(terms)}{start}.")
        if job.own_route:
            said.append("It is not put off, as its route is its owner's or another instance's.")
        elif not job.routable:
            said.append("It is not put off, as its schedd does not let overlay edit jobs.")
    if standing := job.standing:
        if unread:
            said.append(f"Its workflow is known only from the queue: {unread}.")
        if standing.critical:
            said.append(f"It is {'taken to be ' if unread else ''}on the critical path, and is never put off.")
        elif not unread:
            said.append(f"It is off the critical path, with a slack of {span(standing.slack_s)}.")
    return "\n".join(said)
