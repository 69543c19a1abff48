"""Slurm through its commands, over SSH or on this machine."""

import re
import shlex
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from overlay.config.design import Design
from overlay.config.reader import Keys
from overlay.model.drone import shape_in_name
from overlay.model.lifecycle import Listed, Phase
from overlay.model.site import Downtime
from overlay.model.wording import span
from overlay.sites.backend import LOG_TAIL_BYTES, DroneSpec, Full, Place, Refused, SiteError, Unsure
from overlay.sites.energy import SACCT_FORMAT, accounted
from overlay.sites.nodes import SRUN, on_each_node
from overlay.sites.own_log import with_own_log
from overlay.sites.shell import Reply, Shell
from overlay.sites.slurm_reservations import NODE_FORMAT, downtimes, reservations
from overlay.sites.slurm_terms import QUOTA, avoiding, gpu_options, hosts, listed, seconds, time_options
from overlay.sites.ssh import is_bare, open_shell, ssh_problems

# Options that would break a drone's name, size, walltime or log.
OURS = (
    "job-name",
    "time",
    "cpus-per-task",
    "nodes",
    "ntasks",
    "output",
    "error",
    "chdir",
    "array",
    "wrap",
    "wait",
    "hold",
)
# Set in the account's profile, any of these would hide drones from us or spare them a cancel.
FILTERS = [
    *(f"SQUEUE_{name}" for name in ("ACCOUNT", "LICENSES", "NAMES", "PARTITION", "QOS", "STATES", "USERS", "FORMAT2")),
    *(f"SCANCEL_{name}" for name in ("ACCOUNT", "BATCH", "FULL", "INTERACTIVE", "NAME", "PARTITION", "QOS", "STATE")),
    "SBATCH_WAIT",
]
ROW = re.compile(r"drone\|([0-9]+)\|([A-Z_]+)\|([^|]*)\|([0-9]{1,10})\|([^|]+)\|(.*)")
REFUSAL = re.compile(r"Batch job submission failed|unrecognized option|requires an argument|[Ii]nvalid |not allowed")
DOUBT = re.compile(r"timed out|send/recv|[Zz]ero bytes|Unexpected message|[Cc]onnection (reset|failure)")
IN_WORK_DIR = 'cd && umask 077 && mkdir -p -- "$0" && cd -- "$0" && '
PRINT_LOGS = f"""for name; do
    printf '\\n\\036%s\\n' "$name"; tail -c {LOG_TAIL_BYTES} "$name.log" 2>/dev/null; rm -f "$name.log";
done""".replace("\n", " ")  # a login shell such as tcsh takes no line break in a word


class Slurm:
    spans_nodes = True

    def __init__(self, place: Place) -> None:
        self._place = place
        config = self._config = place.config
        self._shell: Shell = open_shell(place)
        self._bare = is_bare(config)
        self._work_dir = (config.work_dir or ".overlay").removeprefix("~/")
        self._srun = f"{shlex.quote(config.command_dir)}/{SRUN}" if config.command_dir else SRUN

    def problems(self) -> Iterable[tuple[Keys, str]]:
        if self._config.ssh:
            yield from ssh_problems(self._config.ssh)
        places: dict[Keys, dict[str, str]] = {("options",): self._config.options}
        places |= {("shapes", name, "options"): shape.options for name, shape in self._config.shapes.items()}
        for keys, options in places.items():
            # sbatch takes any unambiguous start of an option's name.
            for option in (option for option in options if any(own.startswith(option) for own in OURS)):
                yield (*keys, option), "overlay sets this itself. Remove it, and use the shape's own keys"

    async def launch(self, drone: DroneSpec) -> str:
        reply = await self._sbatch(drone.name, avoiding(drone.design, drone.avoid), on_each_node(drone, self._srun))
        ids = re.findall(r"^[0-9]+(?:;[\w.-]+)?(?=\s*$)", reply.stdout, re.MULTILINE | re.ASCII)
        if reply.status == 0 and len(ids) == 1:
            return str(ids[0])
        if reply.status and QUOTA.search(reply.stderr) and not DOUBT.search(reply.stderr):
            raise Full(reply.complaint)
        refused = reply.status in (126, 127) or (REFUSAL.search(reply.stderr) and not DOUBT.search(reply.stderr))
        if reply.status and refused:
            raise Refused(reply.complaint)
        raise Unsure(f"sbatch gave no job id: {reply.complaint}")

    async def survey(self, known_ids: Collection[str]) -> Mapping[str, Listed]:
        # Asking by user instead of by id means that a purged job is no error, and that an error is an outage.
        header = [] if self._bare else ["--noheader"]
        ask = ["--me", "--all", *header, "--states=all", "--format=drone|%A|%T|%M|%C|%j|%r"]
        drones: dict[str, Listed] = {}
        for cluster in sorted({*self._clusters(), *_by_cluster(known_ids)}):
            reply = await self._run("squeue", *_on(cluster), *ask)
            if reply.status or (re.search(r"(squeue|slurm_load_jobs):? error", reply.stderr) and not reply.stdout):
                raise SiteError(f"squeue: {reply.complaint}")
            if self._bare and "drone|JOBID|" not in reply.stdout:  # with no marks, only this shows that squeue has run
                raise SiteError(f"squeue gave no listing: {reply.complaint}")
            for name, row in _rows(reply.stdout, cluster):
                ours = shape_in_name(name, self._place.instance, self._place.site)
                if ours and (name not in drones or row.phase is not Phase.ENDED):
                    drones[name] = replace(row, hopeless=False) if self._has_choice(ours) else row
        return drones

    async def cancel(self, remote_ids: Sequence[str], *, only_pending: bool) -> None:
        for cluster, ids in _by_cluster(remote_ids).items():
            if only_pending:
                # scancel looks at the state and then cancels, so a job could start in between. A held one cannot.
                await self._run("scontrol", *_on(cluster), "uhold", ",".join(ids))
            reply = await self._run("scancel", *_on(cluster), *(["--state=PENDING"] if only_pending else []), *ids)
            if reply.status and "Invalid job id" not in reply.stderr:
                raise SiteError(f"scancel: {reply.complaint}")

    async def collect_logs(self, names: Sequence[str]) -> Mapping[str, str]:
        if self._bare:
            return {}
        reply = await self._shell.run(["sh", "-c", IN_WORK_DIR + PRINT_LOGS, self._work_dir, *names])
        parts = (part.partition("\n") for part in reply.stdout.split("\n\036")[1:])
        return {name: text for name, _, text in parts}

    async def measure_energy(self, remote_ids: Mapping[str, str]) -> Mapping[str, float]:
        joules: dict[str, float] = {}
        owners = {remote_id: name for name, remote_id in remote_ids.items()}
        for cluster, numbers in _by_cluster(owners).items():
            ask = ["--noheader", "--parsable2", f"--format={SACCT_FORMAT}", f"--jobs={','.join(numbers)}"]
            reply = await self._run("sacct", *_on(cluster), *ask)
            if reply.status:
                raise SiteError(f"sacct: {reply.complaint}")
            names = {number: owners[_remote_id(number, cluster)] for number in numbers}
            if jobs := list(accounted(reply.stdout, names)):
                cpus = await self._cpus(cluster, {job.node for job in jobs})
                for job in jobs:
                    if (nodes := hosts(job.node)) and nodes <= cpus.keys():
                        joules[job.name] = job.node_joules * min(1, job.cpus / sum(cpus[node] for node in nodes))
        return joules

    async def downtimes(self) -> Mapping[str, Sequence[Downtime]]:
        if self._bare:  # scontrol would give times in the site's zone, without naming it
            return {}
        found = {}
        for cluster in sorted(self._clusters()):
            ask = [*self._command("scontrol"), *_on(cluster), "--oneliner", "show", "reservation"]
            reply = await self._shell.run(["env", "SLURM_TIME_FORMAT=%s", *ask])
            if reply.status == 0 and (known := list(reservations(reply.stdout))):
                reply = await self._run("sinfo", *_on(cluster), "--all", "--noheader", f"--format={NODE_FORMAT}")
                for name, shape in self._config.shapes.items():
                    options = self._config.options | shape.options
                    if options.get("clusters", options.get("cluster", "")) == cluster:
                        found[name] = downtimes(known, reply.stdout, options, shape.nodes)
            if reply.status:
                raise SiteError(reply.complaint)
        return found

    async def rehearse(self, design: Design) -> None:
        reply = await self._sbatch("overlay-check", design, "#!/bin/sh\n", "--test-only")
        if reply.status:
            raise Refused(reply.complaint)
        # Unless the site sets EnforcePartLimits, the test passes a walltime that is too long. A QOS may lift the limit.
        partition = re.search(r" in partition (\S+)", reply.stderr)
        if partition and "qos" not in design.options and not self._has_choice(design.shape.name):
            cluster = design.options.get("clusters", design.options.get("cluster", ""))
            limits = await self._run("sinfo", *_on(cluster), "-h", f"--partition={partition[1]}", "--format=limit|%l")
            limit = re.search(r"limit\|(\S+)", limits.stdout)
            if limit and (most_s := seconds(limit[1])) and design.shape.walltime_s > most_s:
                raise Refused(f"partition {partition[1]} allows {span(most_s)} at most. Shorten the shape's walltime")

    async def close(self) -> None:
        await self._shell.close()

    async def _cpus(self, cluster: str, nodes: set[str]) -> dict[str, int]:
        ask = ["--all", "--noheader", "--Node", f"--nodes={','.join(sorted(nodes))}", "--format=node|%N|%c"]
        reply = await self._run("sinfo", *_on(cluster), *ask)
        if reply.status:
            raise SiteError(f"sinfo: {reply.complaint}")
        return {node: int(cpus) for node, cpus in re.findall(r"node\|([^|\s]+)\|([1-9][0-9]{0,8})", reply.stdout)}

    async def _sbatch(self, name: str, design: Design, script: str, *extra: str) -> Reply:
        size = design.shape.size
        nodes = str(design.shape.nodes)
        options = {"nodes": nodes, "ntasks": nodes, "cpus-per-task": str(size.cores)}
        given = design.options.keys()
        if not given & {"mem-per-cpu", "mem-per-gpu"}:
            options["mem"] = f"{size.memory_mb}M"
        if design.shape.nodes > 1:
            options["no-kill"] = "true"  # a node that fails takes only its own jobs with it
        if "requeue" not in given:
            options["no-requeue"] = "true"
        options |= design.options | gpu_options(design) | time_options(design)
        options |= {"job-name": name, "output": "/dev/null" if self._bare else f"{name}.log"}
        flags = [f"--{k}" if v == "true" else f"--{k}={v}" for k, v in options.items() if v != "false"]
        words = [*self._command("sbatch"), "--parsable", *flags, *extra]
        if self._bare:
            return await self._shell.run(words, with_own_log(self._place, name, script))
        # The log's folder is made private, but the drone and its jobs get the account's own umask.
        enter = f'mask=$(umask) && {IN_WORK_DIR}umask "$mask" && exec "$@" || exit 126'
        return await self._shell.run(["sh", "-c", enter, self._work_dir, *words], script)

    async def _run(self, command: str, *arguments: str) -> Reply:
        words = [*self._command(command), *arguments]
        if not (self._bare and "|" in words[-1]):
            return await self._shell.run(words)
        # The format comes last. A wrapper may refuse its | or lose the quotes around it, and an @ needs none.
        reply = await self._shell.run([*words[:-1], words[-1].replace("|", "@")])
        return replace(reply, stdout=reply.stdout.replace("@", "|"))

    def _command(self, name: str) -> list[str]:
        folder = self._config.command_dir
        filters = [*FILTERS, "SINFO_PARTITION"] if name == "sinfo" else FILTERS
        clean = [] if self._bare else ["env", *(f"-u{variable}" for variable in filters)]
        return [*clean, f"{folder}/{name}" if folder else name]

    def _has_choice(self, shape_name: str) -> bool:
        """Of several partitions, one may take a drone while Slurm gives the reason of another."""
        shape = self._config.shapes.get(shape_name)
        return "," in (self._config.options | (shape.options if shape else {})).get("partition", "")

    def _clusters(self) -> set[str]:
        """Where a submission whose reply was lost may have gone; "" is the login node's own cluster."""
        options = [self._config.options | shape.options for shape in self._config.shapes.values()]
        return {name for given in options for name in given.get("clusters", given.get("cluster", "")).split(",")}


def _remote_id(number: str, cluster: str) -> str:
    return f"{number};{cluster}" if cluster else number


def _by_cluster(remote_ids: Iterable[str]) -> dict[str, list[str]]:
    ids: dict[str, list[str]] = {}
    for remote_id in remote_ids:
        number, _, cluster = remote_id.partition(";")
        ids.setdefault(cluster, []).append(number)
    return ids


def _on(cluster: str) -> list[str]:
    return [f"--clusters={cluster}"] if cluster else []


def _rows(listing: str, cluster: str) -> Iterator[tuple[str, Listed]]:
    # A search, because a profile's last words may lack their line break.
    for match in filter(None, map(ROW.search, listing.splitlines())):
        number, state, elapsed, cores, name, reason = match.groups()
        yield name, listed(_remote_id(number, cluster), state, reason, seconds(elapsed), int(cores))
