"""What `explain` says of a job's modes."""

from overlay.model.mode import Mode
from overlay.model.plan import Plan
from overlay.pool.messages import JobReport


def modes(report: JobReport, plan: Plan | None = None) -> str:
    mode, job = report.mode, report.job_class
    if job is None:
        if report.host and (report.reduced or isinstance(mode, Mode)):
            return f"It was started in its {'reduced' if report.reduced else 'full'} mode."
        return "A parallel job is never reduced." if mode and report.gang else ""
    if mode is None:
        return ""
    if isinstance(mode, str):
        return f"It is never reduced, as its {mode}."
    said = f"Its reduced mode takes {mode.runtime:g} of the time, for a quality of {mode.quality:g}."
    if not mode.is_accepted:
        return f"{said} That is never chosen, as its OverlayMinQuality is {mode.least_quality:g}."
    if not (report.leeway and report.leeway.deadline):
        return f"{said} That is never chosen, as it has no valid OverlayDeadline."
    if job.reducible is None:
        kept = "reduced" if report.reduced else "full"
        return f"{said} It has saved its state in the {kept} mode, and keeps that."
    if not report.reduced:
        if not (job.routable or job.own_route):
            return f"{said} That is not chosen, as its schedd does not let overlay edit jobs."
        return f"{said} It is to run in full, unless that would miss its deadline."
    reasons = [step.reason for step in plan.reductions if step.job_class == job.id] if plan else []
    return f"{said} That is chosen for now: {reasons[0] if reasons else 'in full it would miss its deadline'}."
