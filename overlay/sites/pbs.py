"""OpenPBS, PBS Pro and Torque through their commands, over SSH or on this machine."""

import asyncio
import re
from collections.abc import Collection, Iterable, Mapping, Sequence

from overlay.config.batch import PbsConfig
from overlay.config.design import Design
from overlay.config.reader import Keys
from overlay.model.drone import shape_in_name
from overlay.model.lifecycle import Listed, Phase
from overlay.model.wording import span
from overlay.sites import pbs_replies as replies
from overlay.sites.backend import LOG_TAIL_BYTES, DroneSpec, Place, Refused, SiteError
from overlay.sites.own_log import work_dir
from overlay.sites.pbs_request import option_problems, qsub_arguments, qsub_script
from overlay.sites.shell import Reply
from overlay.sites.ssh import is_bare, open_shell, ssh_problems
from overlay.sites.ssh_routes import routes

# Both scripts are one line, since a login shell such as tcsh takes no line break in a word.
# qstat -f cannot select by user, and a site's whole queue is large. So qselect names the account's jobs, and the input
# adds those that may have ended since. $0 is the commands' folder, and the arguments are qstat's.
SURVEY = (
    'live=$("${0#+}qselect" -u "$(id -un)") || exit 1; '
    r"""ids=$({ printf '%s\n' "$live"; cat; } | grep -E '^[0-9]+([.][A-Za-z0-9_.-]+)?$' | sort -u -t . -k 1,1); """
    """echo; echo asked: $ids; [ -z "$ids" ] || exec "${0#+}qstat" "$@" $ids"""
)
COLLECT_LOGS = (
    'cd && cd -- "$0" || exit 0; for name; do '
    rf"""printf '\n\036%s\n' "$name"; tail -c {LOG_TAIL_BYTES} "$name.log" 2>/dev/null; """
    'rm -f "$name.log" "$name.sh"; done'
)


class Pbs:
    spans_nodes = True

    def __init__(self, place: Place) -> None:
        self._place = place
        self._pbs = place.config.pbs or PbsConfig()
        self._shell = open_shell(place)
        self._folder = f"{place.config.command_dir}/" if place.config.command_dir else ""
        # To Torque, -x means XML.
        self._has_history = self._pbs.dialect == "pbs"

    def problems(self) -> Iterable[tuple[Keys, str]]:
        if ssh := self._place.config.ssh:
            yield from ssh_problems(ssh)
        yield from option_problems(self._place.config, self._pbs)

    async def launch(self, drone: DroneSpec) -> str:
        words = [f"{self._folder}qsub", *qsub_arguments(drone.name, drone.design, self._pbs, drone.avoid)]
        return replies.submitted(await self._shell.run(words, qsub_script(self._place, drone, self._pbs)))

    async def survey(self, known_ids: Collection[str]) -> Mapping[str, Listed]:
        drones: dict[str, Listed] = {}
        for job_id, job in (await self._jobs(known_ids)).items():
            if shape_in_name(name := job["job_name"], self._place.instance, self._place.site):
                row = replies.listed(job_id, job, self._pbs.dialect)
                if name not in drones or row.phase is not Phase.ENDED:
                    drones[name] = row
        return drones

    async def cancel(self, remote_ids: Sequence[str], *, only_pending: bool) -> None:
        if only_pending and remote_ids:
            # qdel has no filter. A job that is held cannot start between the look and the deletion, and one that
            # runs takes no harm from a hold.
            await self._run("qhold", *remote_ids)
            waiting = {
                replies.number(job_id)
                for job_id, job in (await self._jobs(remote_ids)).items()
                if replies.PHASES.get(job["job_state"]) is Phase.PENDING
            }
            remote_ids = [remote_id for remote_id in remote_ids if replies.number(remote_id) in waiting]
        if remote_ids:
            replies.check_deleted(await self._run("qdel", *remote_ids))

    async def collect_logs(self, names: Sequence[str]) -> Mapping[str, str]:
        if is_bare(self._place.config):
            return {}
        reply = await self._shell.run(["sh", "-c", COLLECT_LOGS, work_dir(self._place), *names])
        parts = (part.partition("\n") for part in reply.stdout.split("\n\036")[1:])
        return {name: text for name, _, text in parts}

    async def rehearse(self, design: Design) -> None:
        """qsub has no dry run, so the queue's own limits are read."""
        name = design.options.get("queue", "false")
        if name == "false" and not (name := (await self._settings("Server", "-Bf")).get("default_queue", "")):
            raise Refused("the site has no default queue. Name one in `options`, as `queue`")
        queue, shape = await self._settings("Queue", "-Qf", name), design.shape
        if queue.get("enabled", "").lower() == "false":
            raise Refused(f"queue {name} takes no jobs. Name another in `options`")
        if (most_s := replies.seconds(queue.get("resources_max.walltime", ""))) and shape.walltime_s > most_s:
            raise Refused(f"queue {name} allows {span(most_s)} at most. Shorten the shape's walltime")
        for resource, wanted, key in ("ncpus", shape.held_cores, "cores"), ("nodect", shape.nodes, "nodes"):
            if (most := queue.get(f"resources_max.{resource}", "")).isdecimal() and wanted > float(most):
                raise Refused(f"queue {name} allows {most} {key} at most. Give the shape fewer")

    async def close(self) -> None:
        await self._shell.close()

    async def _jobs(self, known_ids: Collection[str]) -> dict[str, replies.Record]:
        ask = self._ask_qstat_alone if is_bare(self._place.config) else self._ask
        try:
            return replies.jobs(*await ask(known_ids, "-f", *(["-x"] if self._has_history else [])))
        except replies.NoHistory:
            if not self._has_history:
                raise
            self._has_history = False
            return await self._jobs(known_ids)

    async def _ask(self, known_ids: Collection[str], *flags: str) -> tuple[Reply, list[str]]:
        """What qstat says, and of which jobs it was asked."""
        # The + keeps $0 from being empty.
        words = ["sh", "-c", SURVEY, f"+{self._folder}", *flags]
        reply = await self._shell.run(words, "".join(f"{known}\n" for known in known_ids))
        if not (asked := re.search(r"^asked:(.*)", reply.stdout, re.MULTILINE)):
            raise SiteError(f"qselect: {reply.complaint}")
        return reply, asked[1].split()

    async def _ask_qstat_alone(self, known_ids: Collection[str], *flags: str) -> tuple[Reply, list[str]]:
        """Its table of an account's jobs cuts the server's name short, so only their numbers are taken."""
        ssh = self._place.config.ssh
        assert ssh
        try:
            user = (await asyncio.to_thread(routes, ssh))[0][-1].user
        except ValueError as error:
            raise SiteError(f"ssh.config_file: {error}") from None
        if (table := await self._run("qstat", "-u", user)).status:
            raise SiteError(f"qstat: {table.complaint}")
        live = re.findall(r"^([0-9]+)(?:\.\S*)?[ \t]", table.stdout, re.MULTILINE)
        ids = list({replies.number(job_id): job_id for job_id in (*live, *known_ids)}.values())
        return await self._run("qstat", *flags, *ids) if ids else table, ids

    async def _settings(self, kind: str, *arguments: str) -> replies.Record:
        reply = await self._run("qstat", *arguments)
        if reply.status or not (found := replies.records(reply.stdout, kind)):
            raise SiteError(f"qstat: {reply.complaint}")
        return next(iter(found.values()))

    async def _run(self, command: str, *arguments: str) -> Reply:
        return await self._shell.run([f"{self._folder}{command}", *arguments])
