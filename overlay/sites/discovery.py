"""What a batch system says of its partitions and of an account's limits, for `overlay init`."""

import json
import re
from collections.abc import Iterable, Iterator
from statistics import mode
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from overlay.sites.backend import SiteError
from overlay.sites.shell import Shell
from overlay.sites.slurm_terms import seconds

NODE_KINDS = "kind|%P|%a|%l|%D|%c|%m|%G"
KIND_ROW = re.compile(r"kind\|([^|*]+)(\*?)\|up\|([^|]*)\|([0-9]{1,9})\|([1-9][0-9]{0,8})\+?\|([0-9]{1,12})\+?\|(.*)")
SETTING = re.compile(r"\b(\w+)=(\S+)")


class Caps(Struct, frozen=True):
    """None where there is no limit."""

    jobs: int | None = None
    cores: int | None = None
    walltime_s: int | None = None

    def within(self, other: "Caps") -> "Caps":
        return Caps(
            least(self.jobs, other.jobs), least(self.cores, other.cores), least(self.walltime_s, other.walltime_s)
        )


class Partition(Struct, frozen=True, kw_only=True):
    """Or a queue. Its sizes are what one job can get on the most common of its nodes."""

    name: str
    default: bool = False
    nodes: int
    cores: int
    memory_mb: int
    gpus: int = 0
    exclusive: bool = False  # it gives only whole nodes
    caps: Caps = Caps()


class Cluster(Struct, frozen=True):
    partitions: list[Partition]
    accounts: dict[str, Caps] = field(default_factory=dict)


def least(*limits: int | None) -> int | None:
    return min(filter(None, limits), default=None)


async def discover(backend: str, shell: Shell, command_dir: str | None) -> Cluster:
    """Raises `SiteError`."""
    site = _Site(shell, command_dir)
    return await (_pbs(site) if backend == "pbs" else _slurm(site))


class _Site(Struct):
    shell: Shell
    folder: str | None

    async def ask(self, command: str, *arguments: str, needed: bool = True) -> str:
        reply = await self.shell.run(["env", f"{self.folder}/{command}" if self.folder else command, *arguments])
        if reply.status and needed:
            cure = ". Give its folder with --command-dir, or another --backend" if reply.status == 127 else ""
            raise SiteError(f"{command}: {reply.complaint}{cure}")
        return "" if reply.status else reply.stdout


async def _slurm(site: _Site) -> Cluster:
    kinds = KIND_ROW.findall(await site.ask("sinfo", "--noheader", "--exact", f"--format={NODE_KINDS}"))
    shown = await site.ask("scontrol", "--oneliner", "show", "partition")
    rules = {its.get("PartitionName"): its for its in (dict(SETTING.findall(line)) for line in shown.splitlines())}
    user = (await site.shell.run(["id", "-un"])).stdout.strip()
    # Many sites keep no accounts, or do not show them.
    ask = ("sacctmgr", "--noheader", "--parsable2", "show")
    of_qos = await site.ask(*ask, "qos", "format=Name,MaxJobsPU,MaxSubmitPU,MaxWall,MaxTRESPU", needed=False)
    qos = {row[0]: _caps(row) for row in _rows(of_qos, 5)}
    columns = "format=Account,MaxJobs,MaxSubmit,MaxWall,GrpTRES,DefaultQOS"
    accounts = {
        row[0]: _caps(row).within(qos.get(row[5] or "normal", Caps()))
        for row in _rows(await site.ask(*ask, "assoc", f"user={user}", columns, needed=False), 6)
    }
    partitions: dict[str, Partition] = {}
    for name, default, limit, count, cpus, memory, gres in sorted(kinds, key=lambda kind: -int(kind[3])):
        if name in partitions:
            partitions[name] = replace(partitions[name], nodes=partitions[name].nodes + int(count))
        elif (_number((its := rules.get(name, {})).get("MinNodes")) or 1) == 1:
            cores = least(int(cpus), _number(its.get("MaxCPUsPerNode"))) or 1
            most_mb = _number(its.get("MaxMemPerNode")), (_number(its.get("MaxMemPerCPU")) or 0) * cores
            partitions[name] = Partition(
                name=name,
                default=bool(default),
                nodes=int(count),
                cores=cores,
                memory_mb=least(int(memory) * cores // int(cpus), *most_mb) or 1,
                gpus=sum(map(int, re.findall(r"\bgpu(?::[^:,(]+)?:([0-9]{1,9})(?=[(,]|\s*$)", gres))),
                exclusive=its.get("OverSubscribe") == "EXCLUSIVE" or its.get("Exclusive") == "NODE",
                caps=Caps(walltime_s=seconds(limit)).within(qos.get(its.get("QoS", ""), Caps())),
            )
    return Cluster(list(partitions.values()), accounts)


def _rows(listing: str, width: int) -> Iterator[list[str]]:
    return (row for line in listing.splitlines() if len(row := line.strip().split("|")) == width)


def _caps(row: list[str]) -> Caps:
    cores = re.search(r"\bcpu=([0-9]+)", row[4])
    return Caps(least(_number(row[1]), _number(row[2])), _number(cores and cores[1]), seconds(row[3]))


def _number(text: object) -> int | None:
    return int(str(text)) if re.fullmatch(r"[0-9]{1,12}", str(text)) else None


async def _pbs(site: _Site) -> Cluster:
    queues, nodes = await site.ask("qstat", "-Qf", "-F", "json"), await site.ask("pbsnodes", "-a", "-F", "json")
    try:
        return Cluster(list(_queues(json.loads(queues)["Queue"], json.loads(nodes)["nodes"].values())))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise SiteError(
            "qstat or pbsnodes printed JSON of an unknown form. Start from a file in site-configs/"
        ) from None


def _queues(queues: dict[str, Any], nodes: Iterable[Any]) -> Iterator[Partition]:
    for name, queue in queues.items():
        its = [node for node in nodes if node.get("queue") == name] or [node for node in nodes if "queue" not in node]
        has = [node.get("resources_available", {}) for node in its]
        sizes = [(n, _pbs_mb(h.get("mem")), _number(h.get("ngpus"))) for h in has if (n := _number(h.get("ncpus")))]
        is_open = queue.get("enabled") == queue.get("started") == "True" and queue.get("from_route_only") != "True"
        if not (sizes and is_open):
            continue
        (cpus, memory_mb, gpus), most = mode(sizes), queue.get("resources_max", {})
        cores = least(cpus, _number(most.get("ncpus"))) or 1
        counts = re.findall(r"u:PBS_GENERIC=([0-9]{1,9})\b", f"{queue.get('max_queued')} {queue.get('max_run')}")
        yield Partition(
            name=name,
            nodes=len(sizes),
            cores=cores,
            memory_mb=least((memory_mb or 2048 * cpus) * cores // cpus, _pbs_mb(most.get("mem"))) or 1,
            gpus=gpus or 0,
            caps=Caps(jobs=least(*map(int, counts)), walltime_s=seconds(str(most.get("walltime")))),
        )


def _pbs_mb(size: object) -> int | None:
    match = re.fullmatch(r"([0-9]{1,18})([kmgt]?)b", str(size).lower())
    return int(match[1]) * 2 ** (10 * ["", *"kmgt"].index(match[2])) // 2**20 if match else None
