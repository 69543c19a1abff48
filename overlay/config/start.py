"""The parts of a drone's START expression. The drone enforces them, and demand is judged by the same text."""

from collections.abc import Sequence


def _positive(name: str) -> str:
    return f"((TARGET.{name} > 0) =?= true)"


_MAX, _ALLOWED = "TARGET.MaxRuntime", "TARGET.AllowedExecuteDuration"

DECLARED_RUNTIME = (
    f"ifThenElse({_positive('MaxRuntime')} && ({_ALLOWED} > 0 && {_ALLOWED} < {_MAX}) =!= true, {_MAX},"
    f" ifThenElse({_positive('AllowedExecuteDuration')}, {_ALLOWED}, undefined))"
)
_ROUTE, _SHAPE = "TARGET.OverlayRoute", 'strcat(MY.OverlaySite, "/", MY.OverlayShape)'


def _set_by_owner(name: str) -> str:
    """Ours repeats what OverlayRoute says. With an expiry and no OverlayRoute, an earlier release wrote it."""
    holds = f"(!isUndefined({_ROUTE}) || (TARGET.OverlayRouteExpires < time()) =!= true)"
    return f"TARGET.Overlay{name} =!= {_ROUTE}.{name} && {holds}"


def _allows(names: str, name: str) -> str:
    return f'({names} =?= "" || stringListMember({name}, {names}) =?= true)'


_OWNERS_RUNTIME = f"({_positive('OverlayRuntime')} && {_set_by_owner('Runtime')})"
_OWNERS_SITES = f"(isString(TARGET.OverlaySites) && {_set_by_owner('Sites')})"
OWNER_ALLOWS_SITE = f"(!{_OWNERS_SITES} || stringListIMember(MY.OverlaySite, TARGET.OverlaySites))"
_IS_ROUTED = f"((TARGET.OverlayRouteExpires >= time() && {_ROUTE}.Starts == (TARGET.NumJobStarts ?: 0)) =?= true)"
_UNROUTED_RUNTIME = (
    f"max({{ifThenElse({_OWNERS_RUNTIME}, TARGET.OverlayRuntime, {DECLARED_RUNTIME} ?: MY.OverlayDefaultRuntime),"
    f" ifThenElse({_positive('OverlayFallbackRuntime')}, TARGET.OverlayFallbackRuntime, 0)}})"
)
# Attributes of the slot, so that START names each instead of repeating it.
TERMS = {
    "OverlayJobHasRoute": f"{_IS_ROUTED} && {_ROUTE}.By =?= MY.OverlayInstance",
    "OverlayJobRuntime": (
        f"ifThenElse(MY.OverlayJobHasRoute && !{_OWNERS_RUNTIME},"
        f" {_ROUTE}.Runtimes[{_SHAPE}] ?: {_ROUTE}.Runtime, {_UNROUTED_RUNTIME})"
    ),
    "OverlayJobMayFill": f"stringListMember({_SHAPE}, {_ROUTE}.Fills) =?= true",
}
# The slot's attributes that follow its order. drones/orders.sh sets each.
WITHOUT_ORDERS = {
    "OverlayRoutedOnly": False,
    "OverlayJobIsScreened": False,
    "OverlayUnsteered": False,
    "OverlayGapSince": 0,
    "OverlayGapEndsAt": 0,
    "OverlayGapCores": 0,
}
# A wrong guess must not cost a job more than GuessWithin.
_RISKS_TOO_MUCH = (
    f"MY.OverlayJobHasRoute && MY.OverlayEndsAt - time() > {_ROUTE}.GuessWithin[{_SHAPE}]"
    f" && time() + ({_ROUTE}.Safe[{_SHAPE}] ?: {DECLARED_RUNTIME}) > MY.OverlayEndsAt"
)
HAS_TIME = f"(time() + MY.OverlayJobRuntime <= MY.OverlayEndsAt && ({_RISKS_TOO_MUCH}) =!= true)"
IS_ROUTED_HERE = (
    f"(!MY.OverlayJobHasRoute || MY.OverlayUnsteered || ({_allows(f'{_ROUTE}.Sites', 'MY.OverlaySite')}"
    f" && {_allows(f'{_ROUTE}.Drones', 'MY.OverlayDrone')} && (time() < {_ROUTE}.NotBefore) =!= true))"
)
IS_EXPECTED = (
    f"(!(MY.OverlayRoutedOnly || MY.OverlayJobIsScreened) || {_IS_ROUTED} || {_OWNERS_RUNTIME} || {_OWNERS_SITES})"
)
# drones/gap.conf evicts what the middle part lets in.
HAS_ROOM = (
    "ifThenElse(MY.OverlayGapEndsAt > 0"
    " && (MY.OverlayGapCores > 0 && TARGET.RequestCpus >= MY.OverlayGapCores) =!= true,"
    " MY.OverlayJobHasRoute && MY.OverlayJobMayFill && time() > MY.OverlayGapSince"
    " && time() + MY.OverlayJobRuntime <= MY.OverlayGapEndsAt,"
    " MY.OverlayDraining =!= true)"
)
# A startd asks START once more about a job that has ended, by when its route has mostly expired. A no would cost the
# slot its claim, and the owner's next job a negotiation cycle. The starter gives only that copy of a job a JobState.
# An owner who fakes one gains no more than by setting OverlayRuntime.
_HAS_ENDED = '(MY.DynamicSlot =?= true && TARGET.JobState =?= "Exited")'
# A schedd reuses a slot for any job that fits, so a one-core job would hold the eight cores of the job before it.
FILLS_ITS_SLOT = (
    "(MY.DynamicSlot =!= true || ((MY.Cpus > 1 && TARGET.RequestCpus <= MY.Cpus - 1) =!= true"
    " && (MY.GPUs > (TARGET.RequestGPUs ?: 0)) =!= true))"
)
# condor_submit asks for a runtime only for container_image, and never for the repository that holds an image.
HAS_RUNTIME = '((TARGET.SingularityImage != "") =!= true || (MY.HasSingularity ?: MY.HAS_SINGULARITY) =?= true)'
_IMAGE = "(TARGET.ContainerImage ?: TARGET.SingularityImage)"
HAS_REPOSITORY = (
    f'((substr({_IMAGE}, 0, 7) == "/cvmfs/") =!= true || isUndefined(MY.OverlayCvmfs)'
    f' || stringListMember(split(substr({_IMAGE}, 7), "/")[0], MY.OverlayCvmfs) =?= true)'
)
# `accounting_group` sets AcctGroup; the older +AccountingGroup is "group.user".
_GROUP = 'ifThenElse(isString(TARGET.AcctGroup), strcat(TARGET.AcctGroup, "."), TARGET.AccountingGroup)'


def in_groups(groups: Sequence[str]) -> str:
    """A group takes in its subgroups. The schema allows no quote in a group's name."""
    tests = [f'(substr({_GROUP}, 0, {len(group) + 1}) == "{group}.") =?= true' for group in groups]
    return f"({' || '.join(tests) or 'true'})"


def start_expression(groups: Sequence[str]) -> str:
    is_meant = f"({_HAS_ENDED} || ({IS_EXPECTED} && {IS_ROUTED_HERE} && {HAS_TIME}))"
    parts = HAS_ROOM, in_groups(groups), OWNER_ALLOWS_SITE, is_meant, FILLS_ITS_SLOT
    return " && ".join((*parts, HAS_RUNTIME, HAS_REPOSITORY))
