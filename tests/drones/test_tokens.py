"""A token for each drone, against the real collector."""

import os
import time

import jwt
import pytest

from overlay.config.drone import SigningKey
from overlay.config.minting import mint
from overlay.daemon.expiry import expiry_warning
from overlay.lab.waiting import wait_for
from overlay.setup import load_setup
from tests.drones.test_launcher import Drone


def claims(token):
    return jwt.decode(token, options={"verify_signature": False})


def sign_with(overlay, file="POOL", **keys):
    overlay.config["drone"].pop("token_file", None)
    key = {"file": str(overlay.lab.dir / "condor/keys" / file), "identity": "drone@lab", **keys}
    overlay.config["drone"]["signing_key"] = key


def allows(lab, token, right, daemon="collector"):
    lab.run("mkdir", folder := lab.work_dir / os.urandom(4).hex())
    lab.run("sh", "-c", 'umask 077; cat >"$0/token"', folder, input=token + "\n")
    # Without the keys, with which a client would sign a token of its own.
    only = {"SEC_TOKEN_DIRECTORY": folder, "SEC_CLIENT_AUTHENTICATION_METHODS": "IDTOKENS"}
    only |= {"SEC_PASSWORD_DIRECTORY": "/none", "SEC_TOKEN_POOL_SIGNING_KEY_FILE": "/none"}
    settings = (f"_CONDOR_{key}={value}" for key, value in only.items())
    return "succeeded" in lab.run("env", *settings, "condor_ping", "-type", daemon, right, check=False)


def test_the_collector_takes_it_for_a_drones_rights_and_for_its_lifetime(lab):
    keys = lab.dir / "condor/keys"
    # Both as they lie in the file and as HTCondor unscrambles them, these hold a zero byte.
    for name in ("POOL", "drones"):
        lab.run("sh", "-c", r'umask 077; printf "abcd\336\000%s" "$1" >"$0"', keys / name, os.urandom(29).hex())
    lab.stop("collector")
    lab.start("collector")
    for name in ("POOL", "drones"):
        token = mint(SigningKey(file=keys / name, identity="drone@lab"), "a-drone", time.time(), 600)
        assert allows(lab, token, "ADVERTISE_STARTD"), name
    # This identity may do more, but not with such a token.
    key = SigningKey(file=keys / "drones", identity=f"{lab.user}@lab")
    token = mint(key, "a-drone", time.time(), 600)
    rights = ("READ", "ADVERTISE_MASTER", "WRITE", "DAEMON", "ADMINISTRATOR")
    assert [allows(lab, token, right) for right in rights] == [True, True, False, False, False]
    assert not allows(lab, mint(key, "a-drone", time.time() - 700, 600), "READ")


def test_a_drone_that_waits_too_long_for_its_token_is_replaced_by_one_that_runs_the_job(overlay):
    lab = overlay.lab
    sign_with(overlay, trust_domain="elsewhere")
    assert "a token signed with POOL" in overlay.command("check", "--connect", status=1)
    sign_with(overlay, queue_wait="5s")
    overlay.save()
    assert "a token signed with POOL: ADVERTISE_STARTD" in overlay.command("check", "--connect")
    overlay.shim("sbatch", f'tee -a {lab.work_dir}/scripts | real "$@"')
    lab.run("scontrol", "update", "partition=batch", "state=down", admin=True)
    cluster = overlay.submit()
    overlay.start()
    wait_for(lambda: overlay.drones("pending"), "a drone")
    overlay.kill()  # the next daemon knows the token's end too
    overlay.config["drone"]["signing_key"]["queue_wait"] = "1h"
    overlay.start()
    overlay.says("it has waited longer than its token allows for")

    def sent():
        return [line for line in (lab.work_dir / "scripts").read_text().splitlines() if line.startswith("eyJ")]

    def only_a_long_lived_one_waits():
        return overlay.slurm_jobs("PD") == [(last := claims(sent()[-1]))["jti"]] and last["exp"] - last["iat"] > 7200

    wait_for(lambda: overlay.slurm_jobs("CANCELLED") and only_a_long_lived_one_waits(), "its successor")
    lab.run("scontrol", "update", "partition=batch", "state=up", admin=True)
    overlay.finished(cluster)
    assert "paused" not in overlay.log
    tokens = sent()
    assert sorted(claims(token)["jti"] for token in tokens) == sorted(overlay.slurm_jobs())
    lifetimes = [claims(token)["exp"] - claims(token)["iat"] - 300 for token in tokens]
    assert (lifetimes[0], lifetimes[-1]) == (3605, 7200)
    stored = overlay.log_file.read_bytes() + overlay.stored_bytes()
    assert not any(token.rpartition(".")[2].encode() in stored for token in tokens)


@pytest.mark.parametrize("late_s", [600, 3000])
def test_a_drone_that_starts_late_ends_with_its_token(overlay, monkeypatch, late_s):
    sign_with(overlay, queue_wait="1s")
    now = int(time.time())
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: now - late_s)
        drone = Drone(overlay)
    if late_s < 1800:
        assert drone.slot("OverlayEndsAt") == [str(now - late_s + 3601 - 30)]
    else:
        state, log = drone.end()
        assert (state, "too little is left of its token" in log) == ("COMPLETED", True)


def test_a_token_is_warned_of_while_it_still_covers_a_drone_and_a_new_one_needs_no_reload(overlay):
    lab, file = overlay.lab, overlay.lab.drone_token

    def renew(lifetime_s):
        file.write_text(lab.run("condor_token_create", "-identity", "drone@lab", "-lifetime", str(lifetime_s)))

    setup = load_setup(overlay.save())
    assert expiry_warning(setup, time.time()) is None
    renew(100 * 86400)
    assert [bool(expiry_warning(setup, time.time() + days * 86400)) for days in (92, 94)] == [False, True]
    renew(4000)
    assert f"the token {file} expires at" in overlay.json("status")["warnings"][0]
    overlay.start()
    overlay.says(f"the token {file} expires at")
    renew(86400)
    wait_for(lambda: not overlay.json("status")["warnings"], "the warning to go")
