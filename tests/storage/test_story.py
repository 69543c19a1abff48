"""From a notebook to results in storage, on real HTCondor, Slurm, Apptainer and XRootD."""

from overlay.lab.waiting import wait_for
from tests import containers
from tests.client.rig import researcher  # noqa: F401
from tests.storage.issuer import Issuer
from tests.storage.rig import isolated
from tests.storage.story import Story

SIZE = 9 * 2**20


@isolated(containers.image_file)
def test_a_containerised_analysis_runs_beside_its_images(overlay, researcher):  # noqa: F811
    # With so dear a transfer, it makes no difference which site's drone comes first.
    story = Story(overlay, cores=2, price=1000, near="100kB/s", far="50kB/s")
    story.store(8, SIZE)
    issuer = Issuer(story.federation)
    overlay.config["drone"]["setup"].append(f"export X509_CERT_DIR={issuer.certificates}")
    overlay.config["policy"] = {"prices": {"wait": 0.02}}
    free = overlay.config["sites"]["farm"]["shapes"]["node"] | {"price": 0}
    overlay.config["sites"]["bare"] = {"backend": "local", "limits": {"drones": 1}, "shapes": {"node": free}}
    run = story.analyse()

    def located():
        """A command waits for the redirector only for so long."""
        jobs = {job["job"]["id"]: job for job in overlay.json("explain", run.cluster)}
        return all(job["job"]["job_class"]["inputs"]["located"] for job in jobs.values()) and jobs

    explained = wait_for(located, "the redirector's answers", 200)
    for number, site in enumerate(story.holders.values()):
        job = explained[f"{run.cluster}.{number}"]
        assert job["job"]["job_class"]["inputs"]["held"] == [[site, 1]]
        assert job["shapes"]["bare/node"] == [
            "data: it has root:// files, and the site has no `data` or no working xrdcp"
        ]
        near, far = job["bills"]
        assert (near["shape"], near["data"], round(far["data"], 1)) == (f"{site}/node", 0, 9.4)
        assert 94 < near["moving_s"] < 95 < 189 < far["moving_s"] and far["needs_s"] > near["needs_s"] > 300
    wait_for(lambda: "reads 9.4 MB in 1 file, 100% at" in overlay.command("explain", f"{run.cluster}.0"), "words", 200)

    overlay.start()
    results = run.wait(timeout=300)
    assert not run.failures(), "\n".join(f"{result.reason} {result.stderr}" for result in run.failures())
    assert [result.site for result in results] == list(story.holders.values())
    assert story.results() == story.images
    both = {("hpc", "hpc"): 4 * SIZE, ("farm", "farm"): 4 * SIZE}
    wait_for(lambda: story.bytes_read() == both, "every read to be in the history")

    def rates():
        return [site["link"]["near"] for site in overlay.json("snapshot")["sites"] if site["link"]]

    wait_for(lambda: 1e5 not in rates(), "the measured rates to replace the configured one")

    # With plain condor_submit, and with the redirector gone.
    story.federation.host.stop("xrootd-redirector")
    story.federation.put("guarded", "ada/in", b"private")
    guarded = story.federation.url("ada", "guarded").replace("root:", "roots:")
    (overlay.lab.work_dir / "token").write_text(issuer.token("storage.read:/ada storage.modify:/ada"))
    for server in "ab":
        story.federation.put(server, "late", b"late")
    lines = "executable = /bin/sort\ntransfer_executable = false\nshould_transfer_files = yes\n"
    inputs = f"transfer_input_files = {guarded}/in, {story.federation.url('late')}"
    token = f", token\nscitokens_file = token\noutput_destination = {guarded}"
    good = overlay.lab.submit(f"{lines}arguments = -o both in late\n{inputs}{token}\nqueue")
    bad = overlay.lab.submit(f"{lines}{inputs}\nqueue")
    overlay.says("placed without knowing where their inputs are", 200)
    overlay.finished(good)
    assert (story.federation.dir / "guarded/store/ada/both").read_text() == "late\nprivate\n"
    wait_for(lambda: "The job has no token: give it one" in overlay.read(bad, "HoldReason")[0], "a hold", 150)
    assert not [drone for drone in overlay.every_drone() if drone.site == "bare"]
