"""Feeds through the real daemon."""

import json

from overlay.lab.waiting import wait_for
from tests.signals.services import KEY, Services


def test_feeds_reach_the_plan_outlast_a_restart_and_an_outage_and_show_no_key(overlay):
    (overlay.lab.dir / "key").write_text(KEY)
    overlay.shape["watts"] = {"idle": 10, "busy": 30}

    def status():
        return overlay.json("status")["sites"]["hpc"]

    with Services() as services:
        power = services.site("prometheus", every="1s", stale_after="5s", key_file="key")
        overlay.site |= services.site("electricity-maps") | services.site("entsoe") | power | {"pue": 1.5}
        overlay.save()
        tried = overlay.command("check", "--connect")
        assert tried.count("ok       site hpc: ") == 4 and "electricity from entsoe" in tried

        overlay.start()
        overlay.submit_gated()
        overlay.wait_for_starts(1)
        wait_for(lambda: {signal["state"] for signal in status()["signals"].values()} == {"ok"}, "values")
        wait_for(lambda: services.asked("past-range") == 6 and services.asked("/api") == 4, "history")
        assert status()["most_draw_w"] == 1.5 * 30 * overlay.shape["cores"]
        assert overlay.stop() == 0

        asked = services.asked("/latest"), services.asked("/api")
        services.answer(f"down: {KEY}", 503)
        overlay.start()
        overlay.says("its fallback holds")
        overlay.open_gate()
        overlay.finished(overlay.submit("request_cpus = 2"))
        (site,) = json.loads(taken := overlay.command("snapshot"))["sites"]
        assert site["power_w"]["values"] == [5000] and len(site["electricity_ahead"]["times"]) >= 48
        assert site["carbon"] == site["carbon_ahead"]["values"][0] >= 100
        assert (services.asked("/latest"), services.asked("/api")) == asked
        told = overlay.command("status") + overlay.command("check", "--connect", status=1)
        assert "(dead)" in told and "MISSING  site hpc: carbon from electricity-maps DE: it answers" in told

    assert overlay.stop() == 0
    files = [file for found in overlay.lab.dir.glob("**/*.db*") for file in (found, *found.glob("*")) if file.is_file()]
    assert len(files) >= 4
    assert "s3cr3t" not in "".join([overlay.log, taken, told, *(file.read_text("latin-1") for file in files)])
