"""From a file of manifests to runs, or to all that is wrong with it."""

from collections.abc import Mapping
from typing import Any, BinaryIO

from overlay.manifests.document import Items, Place, Report, Section
from overlay.manifests.forms import JOB, WORKFLOW
from overlay.manifests.job import job_run
from overlay.manifests.run import Run
from overlay.manifests.values import Budget
from overlay.manifests.workflow import Unroller
from overlay.model.errors import BadInput

MOST_MANIFESTS = 1000
VERSIONS = {"Job": "batch/v1", "Workflow": "argoproj.io/v1alpha1"}
OTHER_KINDS = {
    "CronJob": "Submit its jobTemplate as a Job",
    "CronWorkflow": "Submit its workflowSpec as a Workflow",
    "WorkflowTemplate": 'Make it "kind: Workflow", with an entrypoint',
    "Pod": "Make it the template of a Job",
}


def read_runs(file: BinaryIO, name: str, parameters: Mapping[str, str]) -> tuple[list[Run], list[str]]:
    """The runs, and the fields that have no effect."""
    report = Report(name)
    budget, runs, used = Budget(report), [], set[str]()
    manifests = [manifest for document in report.read(file) for manifest in _unpacked(document)]
    if not 0 < len(manifests) <= MOST_MANIFESTS:
        report.stop(
            Place(1), f"it has {len(manifests):,} manifests. Give from 1 to {MOST_MANIFESTS:,} Jobs or Workflows"
        )
    for manifest in manifests:
        kind = _kind(manifest, report)
        if kind == "Job":
            runs.append(job_run(report.checked(manifest, JOB), budget))
        elif kind == "Workflow":
            unroller = Unroller(report.checked(manifest, WORKFLOW), budget, parameters)
            runs.append(unroller.unroll())
            used |= unroller.used
    report.raise_problems()
    if unused := [name for name in parameters if name not in used]:
        cure = f"Use one of: {', '.join(sorted(used))}" if used else "Remove the option"
        raise BadInput(f"-p {', '.join(unused)}: {name} has no such parameter. {cure}.")
    return runs, list(report.idle)


def _unpacked(document: Any) -> list[Any]:
    if isinstance(document, Section) and document.get("kind") == "List" and isinstance(document.get("items"), Items):
        return [item for item in document["items"] if item is not None]
    return [document]


def _kind(manifest: Any, report: Report) -> str | None:
    if not isinstance(manifest, Section) or not isinstance(manifest.get("kind"), str):
        report.complain(manifest, 'this is no manifest, as it has no "kind". Give a Kubernetes Job or an Argo Workflow')
        return None
    kind = manifest["kind"]
    if kind not in VERSIONS:
        cure = OTHER_KINDS.get(kind, "Only Job and Workflow are")
        report.complain(kind, f'"{kind[:80]}" is not supported. {cure}')
    elif (version := manifest.get("apiVersion")) != VERSIONS[kind]:
        report.complain(version or manifest, f'a {kind} needs "apiVersion: {VERSIONS[kind]}". Others are not supported')
    return str(kind)
