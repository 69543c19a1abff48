"""The parts of a drone's START expression. The drone enforces them, and demand is judged by the same text."""

from collections.abc import Sequence


def _positive(name: str) -> str:
    return f"((TARGET.{name} > 0) =?= true)"


_MAX, _ALLOWED = "TARGET.MaxRuntime", "TARGET.AllowedExecuteDuration"

# A route without an expiry was set by the job's owner, and stays.
ROUTE_HOLDS = "((TARGET.OverlayRouteExpires < time()) =!= true)"
ROUTED_RUNTIME = f"ifThenElse({ROUTE_HOLDS} && {_positive('OverlayRuntime')}, TARGET.OverlayRuntime, undefined)"
DECLARED_RUNTIME = (
    f"ifThenElse({_positive('MaxRuntime')} && ({_ALLOWED} > 0 && {_ALLOWED} < {_MAX}) =!= true, {_MAX},"
    f" ifThenElse({_positive('AllowedExecuteDuration')}, {_ALLOWED}, undefined))"
)
HAS_TIME = f"(time() + ({ROUTED_RUNTIME} ?: ({DECLARED_RUNTIME} ?: MY.OverlayDefaultRuntime)) <= MY.OverlayEndsAt)"
IS_ROUTED_HERE = (
    f"ifThenElse({ROUTE_HOLDS} && isString(TARGET.OverlaySites),"
    " stringListIMember(MY.OverlaySite, TARGET.OverlaySites), true)"
)
# A schedd reuses a slot for any job that fits, so a one-core job would hold the eight cores of the job before it.
FILLS_ITS_SLOT = (
    "(MY.DynamicSlot =!= true || ((MY.Cpus > 1 && TARGET.RequestCpus <= MY.Cpus - 1) =!= true"
    " && (MY.GPUs > (TARGET.RequestGPUs ?: 0)) =!= true))"
)
# `accounting_group` sets AcctGroup; the older +AccountingGroup is "group.user".
_GROUP = 'ifThenElse(isString(TARGET.AcctGroup), strcat(TARGET.AcctGroup, "."), TARGET.AccountingGroup)'


def in_groups(groups: Sequence[str]) -> str:
    """A group takes in its subgroups. The schema allows no quote in a group's name."""
    tests = [f'(substr({_GROUP}, 0, {len(group) + 1}) == "{group}.") =?= true' for group in groups]
    return f"({' || '.join(tests) or 'true'})"


def start_expression(groups: Sequence[str]) -> str:
    return f"MY.OverlayDraining =!= true && {in_groups(groups)} && {IS_ROUTED_HERE} && {HAS_TIME} && {FILLS_ITS_SLOT}"
