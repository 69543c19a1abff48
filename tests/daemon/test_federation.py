"""One queue on four kinds of site at once."""

from overlay.lab.waiting import wait_for
from tests.sites.host_pool import second_pool
from tests.sites.pbs_site import PbsSite

SITES = {"ssh", "rest", "pbs", "pool"}
JOBS, AT_ONCE = 24, 8


def test_one_queue_spreads_over_four_kinds_of_site_and_finishes_although_one_goes_down(overlay):
    lab, pbs = overlay.lab, PbsSite(overlay.lab)
    small = {"limits": {"cores": 2}, "shapes": {"node": {"cores": 2, "memory": "4GiB", "walltime": "1h"}}}
    # A drone by REST inherits no TMPDIR, and this keeps its folder inside the lab.
    in_lab = {"work_dir": str(lab.work_dir / "rest"), "drone": {"scratch_dir": str(lab.dir / "tmp")}}
    job = lab.work_dir / "job.sh"
    job.write_text(f'#!/bin/sh\ncd {lab.work_dir}\necho "$1" >>starts\nuntil [ -e "gate.$1" ]; do sleep 0.5; done\n')
    job.chmod(0o755)

    def let_finish(numbers):
        for number in numbers:
            (lab.work_dir / f"gate.{number}").touch()

    def sites(tool, constraint, attribute):
        """Where each job runs or ran, by the drone in its slot's name."""
        rows = lab.run(tool, "-constraint", constraint, "-af", "ProcId", attribute).splitlines()
        return {int(row.split()[0]): next(site for site in SITES if f"lab.{site}.node." in row) for row in rows}

    def running():
        return sites("condor_q", "JobStatus == 2 && RemoteHost =!= undefined", "RemoteHost")

    def all_cores_busy():
        return len(found := running()) == AT_ONCE and set(map(str, found)) <= set(overlay.starts()) and found

    def finished():
        return sites("condor_history", "JobStatus == 4 && ExitCode == 0", "LastRemoteHost")

    with second_pool(cores=2) as other:
        overlay.config["sites"] = {
            "ssh": {"backend": "slurm", "ssh": dict(lab.ssh), **small},
            "rest": {"backend": "slurm-rest", "rest": lab.add_slurmrestd(), **in_lab, **small},
            "pbs": pbs.site(**small),
            "pool": other.site(**small),
        }
        lab.submit(f"executable = {job}\narguments = $(Process)\nqueue {JOBS}")
        overlay.start()

        first = wait_for(all_cores_busy, "every site to run jobs", 150)
        let_finish(first)
        wait_for(lambda: len(finished()) == AT_ONCE, "the first jobs to finish")
        assert set(finished().values()) == SITES
        second = wait_for(all_cores_busy, "every site to run jobs again", 150)
        let_finish([number for number, site in second.items() if site in ("ssh", "rest")])
        wait_for(lambda: len(finished()) == JOBS // 2, "half of the jobs to finish")

        # The PBS site goes down for good: its server stops answering, and its drone is killed with two jobs on it.
        victims = [number for number, site in second.items() if site == "pbs"]
        pbs.go_down()
        overlay.says("site pbs: qselect: Connection refused")
        wait_for(lambda: "pbs" not in running().values(), "its jobs to return")
        let_finish(range(JOBS))
        wait_for(lambda: len(finished()) == JOBS, "every job to finish", 150)

        assert len(victims) == 2 and all(finished()[number] != "pbs" for number in victims)
        assert sorted(map(int, overlay.starts())) == sorted([*range(JOBS), *victims])
        states = {name: site["state"] for name, site in overlay.json("status")["sites"].items()}
        assert states == dict.fromkeys(SITES, "ok") | {"pbs": "unreachable"}
        # A site that does not answer has ended no drone, so its cores stay counted. The others let theirs go.
        wait_for(lambda: [drone["site"] for drone in overlay.drones()] == ["pbs"], "the other drones to go", 120)
        assert "Traceback" not in overlay.log
