"""Jobs that ended before a test began. The lab cannot run days of them, so they are written into a schedd's history."""

import random
import time


def write_history(lab, count, first_cluster=100_000, sizes=(10, 60, 400), **attributes):
    """A job's argument gives its run time, which a model can learn and the rules cannot."""
    chance, began, lines = random.Random(1), int(time.time()) - 60 * count - 7200, []
    for n in range(count):
        size, started_at, cluster = chance.choice(sizes), began + 60 * n, first_cluster + n
        ended_at = started_at + round(size * chance.uniform(0.9, 1.1))
        ad = {
            "MyType": '"Job"',
            "ClusterId": cluster,
            "ProcId": 0,
            "GlobalJobId": f'"schedd@lab#{cluster}.0#{started_at}"',
            "Owner": f'"{lab.user}"',
            "Cmd": '"/bin/sleep"',
            "Args": f'"{size}"',
            "RequestCpus": 1,
            "JobUniverse": 5,
            "JobStatus": 4,
            "JobCurrentStartDate": started_at,
            "CompletionDate": ended_at,
            "LastRemoteHost": '"slot1@elsewhere"',
            **attributes,
        }
        lines += [f"{name} = {value}" for name, value in ad.items()]
        lines.append(
            f'*** Offset = 0 ClusterId = {cluster} ProcId = 0 Owner = "{lab.user}" CompletionDate = {ended_at}'
        )
    with (lab.dir / "condor/spool/history").open("a") as file:
        file.write("\n".join(lines) + "\n")
