"""Which shapes and slots a class of jobs matches, and if none, why."""

import re
import time
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple
from weakref import WeakKeyDictionary

from classad2 import ClassAd, ExprTree

from overlay.config.start import HAS_REPOSITORY, HAS_RUNTIME, OWNER_ALLOWS_SITE, in_groups
from overlay.model.job import JobClass, RuntimeBasis
from overlay.model.resources import Resources
from overlay.model.runtime import needed_runtime
from overlay.model.wording import one_line, span
from overlay.pool import ads, expressions
from overlay.pool.messages import Interest, Offer
from overlay.pool.queue import Profile, Waiting, requested

# An expression may read the clock, so even an unchanged pair is matched again now and then.
REMEMBER_S = 60
MOST_CLAUSES = 5  # that are named as failing at one shape
# condor_submit adds these to Requirements. They are reported as amounts instead.
SIZE_CLAUSE = re.compile(r"TARGET\.(Cpus|Memory|Disk|GPUs) >= Request\1", re.IGNORECASE)
IMAGE_CLAUSE = re.compile(r"TARGET\.Has(Container|SIF|SandboxImage|DockerURL)", re.IGNORECASE)
PLUGIN_CLAUSE = re.compile(r'stringListIMember\("roots?", ?TARGET\.HasFileTransferPluginMethods\)', re.IGNORECASE)
BASES = {"declared": "as it declares", "assumed": "by default", "restarted": "as it was cut short before"}


class Fit(NamedTuple):
    need: Resources | None
    shapes: tuple[str, ...]
    longest_s: int
    kinds: dict[str, bool]
    expires_at: float
    unreadable: bool


class Matcher:
    def __init__(self, interest: Interest) -> None:
        self.interest = interest
        self._ads = {key: _offer_ad(offer) for key, offer in interest.offers.items()}
        self._fits: WeakKeyDictionary[Profile, Fit] = WeakKeyDictionary()

    def fit(self, profile: Profile) -> Fit:
        if (known := self._fits.get(profile)) and time.monotonic() < known.expires_at:
            return known
        verdicts = {key: ads.matches(profile.ad, ad) for key, ad in self._ads.items()}
        matched = [key for key, verdict in verdicts.items() if verdict]
        # A request such as `TARGET.Cpus` has no value by itself. The least that it can come to fits every shape.
        need = requested(profile.ad, None) or min(
            filter(None, (requested(profile.ad, self._ads[key]) for key in matched)),
            key=lambda need: (need.cores, need.memory_mb),
            default=None,
        )
        offers = self.interest.offers
        shapes = tuple(key for key in matched if need and offers[key].shape.size.holds(need))
        longest_s = max((offers[key].shape.usable_s for key in shapes), default=0)
        unreadable = not shapes and None in verdicts.values()
        self._fits[profile] = fit = Fit(need, shapes, longest_s, {}, time.monotonic() + REMEMBER_S, unreadable)
        return fit

    def runtime(self, job: Waiting, fit: Fit, now: float) -> tuple[int, RuntimeBasis]:
        return needed_runtime(
            declared_s=job.marks.owners_runtime_s or job.profile.declared_s,
            default_s=self.interest.default_runtime_s,
            ran_s=job.ran_s,
            restarts=job.starts,
            routed_s=job.marks.needed_s(now),
            longest_s=fit.longest_s,
        )

    def fallback_s(self, job: Waiting, job_class: JobClass) -> int:
        """The least that a drone must have left for a job that has no route of ours. A new one of some shape has it."""
        longest_s = self.fit(job.profile).longest_s
        # A job with its owner's route never gets the longer time as ours.
        needed_s = job_class.runtime_s if job.marks.is_owners and job_class.basis == "restarted" else 0
        return min(max(job.least_s, round(needed_s)), longest_s - min(longest_s // 10, 600))

    def kinds(self, profile: Profile, slots: dict[str, ClassAd]) -> tuple[str, ...]:
        fit = self.fit(profile)
        for kind in slots.keys() - fit.kinds.keys():
            fit.kinds[kind] = fit.need is not None and bool(ads.matches(profile.ad, slots[kind]))
        return tuple(kind for kind in slots if fit.kinds[kind])

    def obstacles(self, waiting: Waiting, job: JobClass) -> dict[str, tuple[str, ...]]:
        """By shape key: each of the job's demands that a new drone would fail."""
        return {key: tuple(self._obstacles(waiting, job, key)) for key in self._ads}

    def _time_on(self, waiting: Waiting, job: JobClass, key: str) -> tuple[float, str]:
        route = waiting.marks.route
        live = route and route.starts == waiting.starts and waiting.marks.holds(time.time()) and job.routable
        if route and live and route.time_on(key) != job.runtime_s:
            usable_s, declared_s = self.interest.offers[key].shape.usable_s, waiting.profile.declared_s or 0
            if dict(route.safe_s).get(key, declared_s) > usable_s > dict(route.guess_within_s).get(key, usable_s):
                return declared_s, BASES["declared"]
            return route.time_on(key), "by its route"
        if not live and waiting.marks.fallback_s > job.runtime_s:
            return waiting.marks.fallback_s, BASES["restarted"]
        return job.runtime_s, BASES[job.basis]

    def _obstacles(self, waiting: Waiting, job: JobClass, key: str) -> Iterator[str]:
        ad, offer, slot = waiting.profile.ad, self.interest.offers[key], self._ads[key]
        if (need := requested(ad, slot)) is None:
            yield "requests: one of request_cpus, request_memory, request_disk and request_gpus is not a number"
        else:
            size = offer.shape.size
            for what, unit, asked, has in (
                ("cores", "", need.cores, size.cores),
                ("memory", " MiB", need.memory_mb, size.memory_mb),
                ("disk", " MiB", need.disk_mb, size.disk_mb),
                ("GPUs", "", need.gpus, size.gpus),
            ):
                if asked > has:
                    yield f"{what}: it asks for {asked}{unit}, and the shape has {has}{unit}"
        needs_s, basis = self._time_on(waiting, job, key)
        if needs_s > offer.shape.usable_s:
            yield (
                f"run time: it needs {span(needs_s)} ({basis}), and a walltime of"
                f" {span(offer.shape.walltime_s)} leaves {span(offer.shape.usable_s)} for jobs"
            )
        if not _holds(in_groups(offer.groups), slot, ad):
            yield f"group: the site is kept for {', '.join(offer.groups)}"
        if not _holds(OWNER_ALLOWS_SITE, slot, ad):
            yield "route: its OverlaySites leaves this site out"
        image = ads.text(ad, "ContainerImage") or ads.text(ad, "SingularityImage")
        if not _holds(HAS_REPOSITORY, slot, ad):
            yield one_line(f"software: its image is in {'/'.join(image.split('/')[:3])}, which the shape lacks", 600)
        runs_containers = _holds("MY.HasContainer", slot, ad)
        if lacks_runtime := not _holds(HAS_RUNTIME, slot, ad) or ("ContainerImage" in ad and not runs_containers):
            yield "software: it runs in a container, and the shape has no Apptainer"
        if ads.matches(ad, slot) is None:
            yield "Requirements: they cannot be evaluated, as when they are circular or nested too deeply"
        elif not _holds("MY.Requirements", ad, slot):
            try:
                yield from islice(_failing_clauses(ad, slot, lacks_runtime=lacks_runtime), MOST_CLAUSES)
            except ads.UNREADABLE:
                yield "Requirements: they are not true, and too odd to take apart"


def _failing_clauses(ad: ClassAd, slot: ClassAd, *, lacks_runtime: bool) -> Iterator[str]:
    for clause in expressions.clauses(ads.source(ad, "Requirements") or "undefined"):
        said = SIZE_CLAUSE.fullmatch(clause) or (lacks_runtime and IMAGE_CLAUSE.fullmatch(clause))
        if said or _holds(clause, ad, slot):
            continue
        if PLUGIN_CLAUSE.fullmatch(clause):
            yield "data: it has root:// files, and the site has no `data` or no working xrdcp"
        else:
            yield one_line(f"Requirements: {clause} is not true{_values_read(clause, ad, slot)}", 600)


def _offer_ad(offer: Offer) -> ClassAd:
    ad, size = ClassAd(offer.attributes), offer.shape.size
    for amount, total in (
        ("Cpus", size.cores),
        ("Memory", size.memory_mb),
        ("Disk", size.disk_mb * 1024),
        ("GPUs", size.gpus),
    ):
        ad.update({amount: total, f"Total{amount}": total, f"TotalSlot{amount}": total})
    gpu = {key[5:]: value for key, value in offer.attributes.items() if key.lower().startswith("gpus_")}
    ad["AvailableGPUs"] = [ClassAd(gpu) for _ in range(min(size.gpus, 64))]
    ad["OverlayEndsAt"] = ExprTree(f"time() + {offer.shape.usable_s}")
    ad["Requirements"] = ExprTree(
        " && ".join([in_groups(offer.groups), OWNER_ALLOWS_SITE, HAS_RUNTIME, HAS_REPOSITORY])
    )
    return ad


def _holds(expression: str, my: ClassAd, target: ClassAd) -> bool:
    result = ads.evaluate(expression, my, target)
    return bool(result) and not isinstance(result, str)


def _values_read(clause: str, job: ClassAd, slot: ClassAd) -> str:
    (asking := ClassAd(repr(job)))["OverlayClause"] = ExprTree(clause)
    read = ads.references(asking, "OverlayClause")[1]
    spelled = {name.lower(): name for name in re.findall(r"\w+", f"{job!r} {clause}")}
    names = [spelled.get(name, name) for name in sorted(read)]
    values = [f"{name} = {has}" if (has := ads.source(slot, name)) else f"no {name}" for name in names]
    return f" (the shape has {', '.join(values)})" if values else ""
