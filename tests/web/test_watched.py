"""A real daemon, pool and Slurm, as Chromium, Prometheus and a log collector see them."""

import asyncio
import json
from urllib.request import urlopen

import pytest
from playwright.async_api import expect

from overlay.lab.waiting import wait_for
from tests.web.browser import act, opened, shows, visit
from tests.web.prometheus import promtool, samples_in
from tests.web.rig import reserved_port

pytestmark = pytest.mark.timeout(900)  # the first test on a machine fetches its programs

NAME = "<i>batch</i>"
SAID = "<b>closed</b> for <script>repairs"


async def test_jobs_run_fail_and_wait_in_plain_sight(overlay, request):
    def scrape():
        with urlopen(f"{url}/metrics", timeout=60) as response:
            return response.read().decode()

    def have_ended():
        values = samples_in(scrape())
        return [values[f'overlay_job_runs_total{{result="{r}",site="hpc"}}'] for r in ("succeeded", "failed")] == [2, 1]

    holder, port = reserved_port()
    request.addfinalizer(holder.close)
    url = f"http://127.0.0.1:{port}"
    overlay.config["web"] = {"listen": f"127.0.0.1:{port}", "rate": 1000}
    overlay.site["carbon"], overlay.shape["watts"] = 250, {"idle": 2, "busy": 10}
    overlay.start("--log-format", "json")
    (overlay.lab.work_dir / "input").write_text("x" * 5000)
    overlay.submit(f"batch_name = {NAME}\nshould_transfer_files = yes\ntransfer_input_files = input", count=2)
    overlay.submit(seconds="never")
    too_wide = overlay.submit("request_cpus = 999")
    [owner] = overlay.read(too_wide, "Owner")
    wait_for(have_ended, "the runs to be counted", 180)

    values = samples_in(text := scrape())
    assert promtool("check", "metrics", text=text) == ""
    assert values['overlay_transfer_bytes_total{direction="in",site="hpc"}'] >= 10_000
    assert values['overlay_job_wait_seconds_count{site="hpc"}'] == 3
    assert values['overlay_jobs{state="unfit"}'] == 1
    assert values["overlay_cycle_duration_seconds_sum"] > values["overlay_planning_duration_seconds_sum"] > 0
    wait_for(lambda: samples_in(scrape())["overlay_ready"], "the daemon to be ready")

    link = (await asyncio.to_thread(overlay.command, "token", "--admin", "--link")).strip()
    async with opened(url) as page:
        await page.goto(link)
        await shows(page, "Job success, 24 h67%", "Fits no shape", "Wanted by waiting jobs")
        await act(page, "Pause hpc")
        await shows(page, "Paused")
        await act(page, "Resume hpc")
        await visit(page, "Drones")
        await expect(page.locator("rect.job.succeeded")).to_have_count(2)
        await expect(page.locator("rect.job.failed")).to_have_count(1)
        await shows(page, NAME)
        await visit(page, "Jobs")
        await page.get_by_role("link", name=f"{too_wide}.0").click()
        await shows(page, "Why it waits", "shape")

        await page.goto((await asyncio.to_thread(overlay.command, "token", "--owner", owner, "--link")).strip())
        await shows(page, "My jobs")
        await page.get_by_role("link", name=f"{too_wide}.0").click()
        await shows(page, "no shape has more than 4 cores", f"overlay explain {too_wide}.0")
        await page.goto(f"{url}/#/jobs?state=ended")
        await shows(page, "3 runs", NAME, "Failed", "CO₂e")
        await visit(page, "Sites")
        await shows(page, "250 g of CO₂e per kWh")

        await page.goto(link)
        overlay.shim("squeue", f"echo '{SAID}' >&2; exit 1")
        await visit(page, "Overview")
        await shows(page, "attention", "Unreachable", SAID)

    overlay.stop()
    records = [json.loads(line) for line in overlay.log.splitlines()]
    assert any(record["message"].endswith("serving") and record["drone"].startswith("lab.hpc.") for record in records)
    assert link.partition("=")[2] not in overlay.log
