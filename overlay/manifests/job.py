"""A Kubernetes batch/v1 Job as a run."""

from overlay.manifests.container import task_of
from overlay.manifests.document import Section
from overlay.manifests.run import MOST_JOBS, Run
from overlay.manifests.values import Budget, Values

DEFAULT_BACKOFF_LIMIT = 6


def job_run(manifest: Section, budget: Budget) -> Run:
    values, report = Values(budget), budget.report
    spec = manifest.part("spec")
    pod = spec.part("template").part("spec")
    run = Run("Job", values.run_name(manifest), [], deadline_s=values.whole(spec, "activeDeadlineSeconds", 1))

    indexed = spec.get("completionMode") == "Indexed"
    completions, parallelism = values.whole(spec, "completions", 1), values.whole(spec, "parallelism", 1) or 1
    copies = completions or parallelism
    budget.jobs += copies
    if budget.jobs > MOST_JOBS:
        where = spec.get("completions" if completions else "parallelism", manifest)
        report.stop(where, f"the file has more than {MOST_JOBS:,} jobs. Give each more work, or split it up")
    if indexed and "completions" not in spec and "parallelism" in spec:
        report.complain(spec["completionMode"], 'an Indexed Job needs "completions". Add it')
    limit, limit_per_index = values.whole(spec, "backoffLimit"), values.whole(spec, "backoffLimitPerIndex")
    if limit_per_index is not None and not indexed:
        report.complain(spec["backoffLimitPerIndex"], 'this needs "completionMode: Indexed". Add that')
    run.most_failed_jobs = values.whole(spec, "maxFailedIndexes")
    if "maxFailedIndexes" in spec and "backoffLimitPerIndex" not in spec:
        report.complain(spec["maxFailedIndexes"], 'this needs "backoffLimitPerIndex". Add that')
    if limit is None and limit_per_index is None:
        limit = DEFAULT_BACKOFF_LIMIT

    containers = pod.get("containers", [])
    if not containers:
        report.lacks(pod, '"containers" is missing or empty. Give the pod one container')
    for extra in containers[1:]:
        report.complain(extra, "a second container is not supported. Give it a Job of its own")
    run.tasks = [task_of("job", container, pod.part("nodeSelector"), values, indexed) for container in containers]
    for task in run.tasks:
        task.retries = min(given for given in (limit, limit_per_index) if given is not None)
        task.deadline_s = values.whole(pod, "activeDeadlineSeconds", 1)
        task.grace_s = values.whole(pod, "terminationGracePeriodSeconds")
        task.copies = copies if copies > 1 or indexed else None
    if copies > 1:
        run.parallelism, run.most_failures, run.one_success_is_enough = parallelism, limit, completions is None
    return run
