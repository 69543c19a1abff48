"""The HTCondor files of a run. They name each other by relative paths, so the folder can be anywhere."""

from dataclasses import dataclass

from overlay.manifests.launch import launch
from overlay.manifests.run import Run, Task

OUTPUT = "output"
DAG = "workflow.dag"
MOST_EDGES = 1000  # between two stages; beyond it, they meet in a node that does nothing

COUNT_FAILURES = """\
#!/bin/sh
# Runs after each try, with its exit status, the DAG's id and the count of earlier tries. Status 2 ends the whole DAG.
over() { echo "$3" >>"$1" && [ "$(wc -l <"$1")" -gt "$2" ]; }
"""
ONE_IS_ENOUGH = """\
# With no "completions", nothing is tried again once one job has succeeded.
[ "$1" = 0 ] && : >succeeded
[ -e succeeded ] && exit 0
"""
GO_ON = """\
#!/bin/sh
# Runs after each try, with its exit status, the count of earlier tries and their limit. -1001 is a refused submission.
[ "$1" = 0 ] || { [ "$1" != -1001 ] && [ "$2" -ge "$3" ]; }
"""
BACK_OFF = """\
#!/bin/sh
# Runs before each try, with the count of earlier tries, the first wait, its factor and the longest wait.
[ "$1" = 0 ] && exit 0
tries=$1 seconds=$2
while [ "$tries" -gt 1 ] && [ "$seconds" -lt "$4" ]; do
    tries=$((tries - 1)) seconds=$((seconds * $3))
done
exec sleep $((seconds < $4 ? seconds : $4))
"""


@dataclass
class Bundle:
    files: dict[str, str]
    folders: list[str]
    command: list[str]  # which submits it, from its folder


def bundle(run: Run) -> Bundle:
    first = run.tasks[0]
    # Without DAGMan, a job that is removed at its deadline is not tried again.
    alone = run.kind == "Job" and len(first.jobs) == 1 and not (first.deadline_s and first.retries)
    files = {} if alone else _dag_files(run)
    for task in run.tasks:
        files |= _task_files(run, task, alone)
    folders = [f"{OUTPUT}/{job}" for task in run.tasks for job in task.jobs]
    command = ["condor_submit", f"{first.name}.sub"] if alone else ["condor_submit_dag", "-batch-name", run.name, DAG]
    return Bundle(files, folders, command)


def _task_files(run: Run, task: Task, alone: bool) -> dict[str, str]:
    number = "$(Process)" if alone else "$(number)"
    job = task.name if task.copies is None else f"{task.name}_{number}"
    start = launch(task, number)
    commands = {"universe": "container", "container_image": f"docker://{task.image}", **start.commands}
    commands |= {"transfer_executable": "false", "request_cpus": "1", **task.requests}
    commands |= {
        "initialdir": f"{OUTPUT}/{job}",
        "output": f"{job}.out",
        "error": f"{job}.err",
        "log": "../../jobs.log",
    }
    commands |= {"should_transfer_files": "YES", "when_to_transfer_output": "ON_EXIT"}
    if start.script:
        commands["transfer_input_files"] = ", ".join([f"../../{task.name}.sh", *(f"../{f}" for f in start.inputs)])
    overdue, longest = [], []
    if task.deadline_s:
        overdue.append(f"(JobStatus == 2 && time() - EnteredCurrentStatus > {task.deadline_s})")
        longest.append(task.deadline_s)
    if alone:
        commands |= {"batch_name": run.name, "max_retries": str(task.retries)}
        if run.deadline_s:
            overdue.append(_overdue(run.deadline_s))
            longest.append(run.deadline_s)
    if overdue:
        commands |= {"periodic_remove": " || ".join(overdue), "+MaxRuntime": str(min(longest))}
    if task.grace_s is not None:
        commands["job_max_vacate_time"] = str(task.grace_s)
    text = "".join(f"{key} = {value}\n" for key, value in commands.items()) + "queue 1\n"
    return {f"{task.name}.sub": text} | ({f"{task.name}.sh": start.script} if start.script else {})


def _overdue(seconds: int) -> str:
    return f"(time() - QDate > {seconds})"


def _counting(run: Run) -> str:
    """HTCondor limits the retries of each job, and Kubernetes the failures of all together."""
    checks = ""
    if run.most_failures is not None:
        checks += f'over "failed-tries.$2" {run.most_failures} "$1" && exit 2\n'
    if run.most_failed_jobs is not None:
        checks += f'[ "$3" = {run.tasks[0].retries} ] && over "failed-jobs.$2" {run.most_failed_jobs} "$1" && exit 2\n'
    success = ONE_IS_ENOUGH if run.one_success_is_enough else '[ "$1" = 0 ] && exit 0\n'
    return checks and f"{COUNT_FAILURES}{success}{checks}exit 1\n"


def _dag_files(run: Run) -> dict[str, str]:
    # No task's name starts with an underscore.
    files = {"dagman.conf": "DAGMAN_USER_LOG_SCAN_INTERVAL = 1\n"}
    lines = ["CONFIG dagman.conf"]
    if run.parallelism:
        files["dagman.conf"] += f"DAGMAN_MAX_JOBS_SUBMITTED = {run.parallelism}\n"
    if run.deadline_s:
        lines.append(f"SET_JOB_ATTR PeriodicRemove = {_overdue(run.deadline_s)}")
    if counting := _counting(run):
        files["_failures.sh"] = counting
    children: dict[frozenset[str], list[str]] = {}
    for task in run.tasks:
        for n, job in enumerate(task.jobs):
            lines += [f"JOB {job} {task.name}.sub", f'VARS {job} number="{"$(RETRY)" if task.copies is None else n}"']
            if task.retries:
                lines.append(f"RETRY {job} {task.retries}")
            if wait := task.backoff:
                files["_backoff.sh"] = BACK_OFF
                lines.append(f"SCRIPT PRE {job} /bin/sh _backoff.sh $RETRY {wait.seconds} {wait.factor} {wait.cap_s}")
            if task.may_fail:
                files["_go_on.sh"] = GO_ON
                lines.append(f"SCRIPT POST {job} /bin/sh _go_on.sh $RETURN $RETRY {task.retries}")
            if counting:
                lines += [f"SCRIPT POST {job} /bin/sh _failures.sh $RETURN $DAGID $RETRY"]
                lines += [f"ABORT-DAG-ON {job} 2 RETURN 1"]
            if task.throttle:
                lines.append(f"CATEGORY {job} {task.throttle[0]}")
        if task.after:
            children.setdefault(task.after, []).append(task.name)
    lines += [f"MAXJOBS {name} {most}" for name, most in sorted({task.throttle for task in run.tasks if task.throttle})]
    for n, (after, names) in enumerate(children.items()):
        parents = " ".join(sorted(after))
        if len(after) * len(names) > MOST_EDGES and min(len(after), len(names)) > 1:
            lines += [f"JOB _join{n} {names[0]}.sub NOOP", f"PARENT {parents} CHILD _join{n}"]
            parents = f"_join{n}"
        lines.append(f"PARENT {parents} CHILD {' '.join(names)}")
    return {DAG: "\n".join(lines) + "\n", **files}
