"""Logging in, against the real sshd, ssh-agent and PAM."""

import asyncio
import base64
import os
import socket
import subprocess
import time
from pathlib import Path

import asyncssh
import pytest

from overlay.config.reader import ConfigError
from overlay.daemon.expiry import expiry_warning
from overlay.lab.waiting import wait_for
from overlay.sites import ssh_account
from overlay.sites.backend import Refused, Unsure
from overlay.sites.ssh_credentials import read_totp
from tests.sites.login_node import node, unpacked  # noqa: F401

# ruff: noqa: F811

LOGGED_IN, GAVE_UP = "Accepted ", "by authenticating user"


def new_key():
    return asyncssh.generate_private_key("ssh-ed25519")


def rejections(node, count):
    """sshd logs one when the client has gone."""
    wait_for(lambda: node.count(GAVE_UP) >= count, f"{count} rejections")
    return node.count(GAVE_UP) == count


def trust_an_authority(node):
    authority = new_key()
    node.restart(TrustedUserCAKeys=node.host.write("ssh/authority", authority.export_public_key()))

    def sign(key, after_s, before_s):
        times = {"valid_after": int(time.time()) + after_s, "valid_before": int(time.time()) + before_s}
        return authority.generate_user_certificate(key, "pilot", principals=[node.user], **times).export_certificate()

    return sign


@pytest.fixture
def agent(node):
    path = node.host.dir / "agent"
    with subprocess.Popen([unpacked("usr/bin/ssh-agent"), "-D", "-a", path], stdout=subprocess.DEVNULL) as process:
        wait_for(path.exists, "the agent")

        async def add(*keys):
            async with asyncssh.connect_agent(str(path)) as client:
                await client.add_keys(list(keys))

        yield str(path), add
        process.kill()


async def test_an_agent_is_used_and_its_other_keys_do_not_use_up_the_tries(node, agent, monkeypatch):
    path, add = agent
    with pytest.raises(Refused, match="no key to offer"):
        await node.greet(key_file=None, agent=path)
    await add(key := asyncssh.read_private_key(node.ssh["key_file"]))
    await node.greet(key_file=None, agent=path)
    monkeypatch.setenv("SSH_AUTH_SOCK", path)
    await node.greet(key_file=None)
    await add(*(new_key() for _ in range(8)))
    await add(later := new_key())
    node.authorized_keys.write_bytes(later.export_public_key())
    locked = node.write("locked", later.export_private_key(passphrase="secret", rounds=1, ignore_few_rounds=True))
    await node.greet(key_file=locked, agent=path)
    with pytest.raises(Refused, match="the login was refused"):
        await node.greet(key_file=node.write("old", key.export_private_key()))
    wait_for(lambda: node.count("Too many authentication failures"), "sshd to log why it hung up")


async def test_a_certificate_is_used_warned_of_and_read_again(node, agent):
    sign, key = trust_an_authority(node), new_key()
    key_file = node.write("id", key.export_private_key())
    certificate = node.write("id-cert.pub", sign(key, -7200, -3600))
    with pytest.raises(Refused, match="refused"):
        await (shell := node.shell(key_file=key_file)).run(["true"])
    assert f"{certificate} expired at" in expiry_warning(setup := node.setup(key_file=key_file), time.time())
    node.write("id-cert.pub", sign(key, -60, 86400))
    assert (await shell.run(["true"])).status == 0
    assert expiry_warning(setup, time.time()) is None
    assert f"{certificate} expires at" in expiry_warning(setup, time.time() + 80000)
    Path(certificate).unlink()
    named = node.write("signed", b"\xef\xbb\xbf" + sign(key, -60, 600).replace(b"\n", b"\r\n"))
    await node.greet(key_file=key_file, certificate_file=named)
    await agent[1](key)
    await node.greet(key_file=None, certificate_file=named, agent=agent[0])
    assert node.count("ED25519-CERT") >= 3


async def test_the_openssh_configuration_is_read_only_when_it_is_named(node):
    (node.folder / ".ssh").mkdir()
    text = f"""\ufeffHost elsewhere
        Port 1
    host HPC   # the cluster
        ProxyJump {node.user}@Gate:{node.port},second
    Host Gate HPC second piped
        HostName 127.0.0.1
        User={node.user}
        port {node.port}
        IdentityFile ~/missing
        IdentityFile "{node.ssh["key_file"]}"
        UserKnownHostsFile {node.ssh["known_hosts"]}
        RequestTTY force
        RemoteCommand tmux
    Host piped
        ProxyCommand {unpacked("usr/bin/ssh")} -F none -i {node.folder}/id -o UserKnownHostsFile={node.ssh["known_hosts"]} -l %r -p %p -W %h:%p %h
    Host circle
        ProxyJump circle
    Host *
        User stranger
        Port 1
    """  # noqa: E501
    file = node.write(".ssh/config", text.replace("\n", "\r\n"))
    bare = {"port": None, "user": None, "key_file": None, "known_hosts": None, "config_file": file}
    await node.greet(**bare, host="HPC")
    assert node.count(LOGGED_IN) == 3
    Path(node.write("id", Path(node.ssh["key_file"]).read_bytes())).chmod(0o600)
    await node.greet(**bare, host="piped")
    assert node.count(LOGGED_IN) == 5
    await node.greet(config_file=file)  # our own keys win
    with pytest.raises(ConfigError, match=r"ssh\.config_file: .* in a circle"):
        node.setup(**bare, host="circle")
    node.write(".ssh/config", "Host *\nProxyJump 127.0.0.1:1\nPort twenty\n")
    await node.greet()
    with pytest.raises(ConfigError, match=r"\.ssh/config line 3: Invalid Port"):
        node.setup(config_file=file)


async def test_a_second_factor_is_given_and_no_code_twice(node):
    secret = os.urandom(20)
    users = node.host.write("ssh/oath", f"HOTP/T30 {node.user} - {secret.hex()}\n", 0o600)
    services, modules = node.host.folder("pam"), unpacked("usr/lib/*/security")
    rules = [f"auth required {modules}/pam_oath.so usersfile={users} window=1"]
    rules += [f"{kind} required {modules}/pam_permit.so" for kind in ("account", "session")]
    for service in ("sshd", "other"):
        node.host.write(f"pam/{service}", "\n".join(rules) + "\n")
    preload = f"{node.host.programs.nss_wrapper} {unpacked('usr/lib/*/libpam_wrapper.so')}"
    env = {"LD_PRELOAD": preload, "PAM_WRAPPER": "1", "PAM_WRAPPER_SERVICE_DIR": str(services)}
    node.restart(env, UsePAM="yes", AuthenticationMethods="publickey,keyboard-interactive")
    with pytest.raises(Refused, match="totp_file if the site asks for a code"):
        await node.greet()
    file = node.write("totp", base64.b32encode(os.urandom(20)))
    for _ in range(2):
        with pytest.raises(Refused, match=r'It asked "One-time password .* clock'):
            await node.greet(totp_file=file)
    assert wait_for(lambda: node.count("PAM: Authentication failure"), "the failure") == 1
    node.write("totp", base64.b32encode(secret))
    # pam_oath refuses a code that it has had, so one of these must wait for the next.
    await asyncio.gather(node.greet(totp_file=file), node.greet(totp_file=file))
    assert (node.count("Accepted keyboard-interactive"), node.count("PAM: Authentication failure")) == (2, 1)
    kept = "".join(path.name + path.read_text() for path in (node.folder / ssh_account.FOLDER).iterdir())
    assert secret.hex() not in kept
    assert base64.b32encode(secret).decode() not in kept


def test_a_totp_secret_is_read_as_sites_show_it(tmp_path):
    file, secret = tmp_path / "totp", "GEZDGNBVGY3TQOJQGEZDGNBVGY3TQOJQ"
    groups = " ".join(secret[n : n + 4] for n in range(0, 32, 4)).lower()
    for text in (secret, f"\ufeff {groups}\r\n", f"otpauth://totp/Centre:me?secret={secret}&issuer=Centre\n"):
        file.write_text(text)
        assert read_totp(file).generate_otp(1) == "287082"  # RFC 4226, appendix D
    for text in ("287082", "234567", f"{secret}!", f"otpauth://hotp/me?secret={secret}", "otpauth://totp/me"):
        file.write_text(text)
        with pytest.raises(ValueError, match="holds no TOTP secret") as refusal:
            read_totp(file)
        assert secret not in str(refusal.value)


async def test_a_secret_in_place_of_its_file_is_not_shown(node):
    with pytest.raises(ConfigError, match=r"ssh\.totp_file: cannot read it") as refusal:
        node.setup(totp_file="GEZDGNBVGY3TQOJQ")
    assert "GEZD" not in str(refusal.value)


async def test_another_login_node_takes_over(node):
    """Of the three, one is down, and one takes the connection and says nothing."""
    with socket.create_server(("127.0.0.3", node.port)):
        shell = node.shell({"timeout": "15s"}, host="127.0.0.2", other_hosts=["127.0.0.3", "127.0.0.1"])
        assert (await shell.run(["true"])).status == 0
    node.host.stop("sshd")
    with pytest.raises((Refused, Unsure)):
        await shell.run(["true"])
    with pytest.raises(Refused, match=r"127\.0\.0\.1:.*127\.0\.0\.2:.*127\.0\.0\.3:"):
        await shell.run(["true"])
    node.host.start("sshd")
    assert (await shell.run(["true"])).status == 0


async def test_a_rejected_login_is_not_repeated(node, monkeypatch):
    node.restart(ListenAddress=f"127.0.0.2:{node.port}")
    known = Path(node.ssh["known_hosts"]).read_text()
    Path(node.ssh["known_hosts"]).write_text(known + known.replace("127.0.0.1", "127.0.0.2"))
    file, right = node.write("id", new_key().export_private_key()), Path(node.ssh["key_file"]).read_bytes()

    async def all_are_refused():
        """Three sites on two login nodes, which start together."""
        sites = [{"other_hosts": ["127.0.0.2"]}, {"host": "127.0.0.2"}, {}]
        found = await asyncio.gather(*(node.greet(key_file=file, **keys) for keys in sites), return_exceptions=True)
        return all("the login was refused" in str(error) and "on a reload" in str(error) for error in found)

    assert await all_are_refused()
    node.write("id", Path(file).read_bytes())
    assert await all_are_refused()
    await node.greet()  # a site whose key is good goes on
    assert rejections(node, 1)
    ssh_account.forgive(node.folder)
    assert await all_are_refused()
    assert rejections(node, 2)
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda now=time.time: now() + 13 * 3600)
        assert await all_are_refused()
    assert rejections(node, 3)
    node.write("id", right)
    await node.greet(key_file=file)
    for _ in range(6):  # as if a program renewed them every minute
        node.write("id", new_key().export_private_key())
        assert await all_are_refused()
    await node.greet()
    assert rejections(node, 6)


def test_the_daemon_shows_a_rejection_and_tries_again_on_a_reload_but_not_on_a_restart(overlay):
    keys, log = overlay.lab.dir / "ssh/authorized_keys", overlay.lab.ssh_log
    right = keys.read_text()
    keys.write_text("")
    overlay.start()
    wait_for(lambda: "the login was refused" in str(overlay.json("status")), "the refusal to be stored")
    overlay.kill()
    keys.write_text(right)
    overlay.start()
    assert "the login was refused" in overlay.command("check", "--connect", status=1)
    assert "the login was refused" in overlay.json("status")["sites"]["hpc"]["warnings"][0]
    assert (log.read_text().count(GAVE_UP), log.read_text().count(LOGGED_IN)) == (1, 0)
    overlay.reload()
    overlay.says("site hpc answers again")


@pytest.mark.parametrize(
    ("command", "on_stdin"),
    [
        ('eval "$SSH_ORIGINAL_COMMAND"', False),
        ('bash -c "$SSH_ORIGINAL_COMMAND"', False),
        ("$SSH_ORIGINAL_COMMAND", True),
    ],
)
async def test_a_sites_forced_command_and_its_noise_change_nothing(node, command, on_stdin):
    noise = "echo 4711; printf 'module: error: \\377 no newline' | tee /dev/stderr"
    wrapper = node.host.write("wrapper", f"#!/bin/sh\n{noise}\n{command}\ns=$?\n{noise}\nexit $s\n", 0o755)
    node.authorized_keys.write_text(f'restrict,command="{wrapper}" {node.authorized_keys.read_text()}')
    node.restart(Banner=node.host.write("banner", "Authorised use only\n"))
    shell, text = node.shell(command_on_stdin=on_stdin), "a b'c\"d $(id) `id`; * \\n é"
    reply = await shell.run(["sh", "-c", 'printf %s "$0"; cat >&2; exit 3', text], text * 9999)
    assert (reply.status, reply.stdout, reply.stderr == text * 9999) == (3, text, True)


async def test_a_forced_command_that_runs_something_else_is_no_empty_answer(node):
    key = node.authorized_keys.read_text()
    for status, error in ((0, Unsure), (1, Refused)):
        node.authorized_keys.write_text(f'command="echo Closed today; exit {status}" {key}')
        with pytest.raises(error, match=r"Closed today.*SSH_ORIGINAL_COMMAND"):
            await node.shell().run(["squeue"])


async def test_a_code_that_gets_no_verdict_counts_as_rejected(node):
    """The site may count it as a failure, as where a push approval is to follow."""
    codes, over = [], asyncio.Event()

    class Silent(asyncssh.SSHServer):
        def kbdint_auth_supported(self):
            return True

        def get_kbdint_challenge(self, username, lang, submethods):
            return "", "", "", [("Code:", False)]

        async def validate_kbdint_response(self, username, responses):
            codes.append(responses)
            await over.wait()
            return False

    host_key = str(node.host.dir / "ssh/host_key")
    async with asyncssh.listen("127.0.0.1", 0, server_factory=Silent, server_host_keys=[host_key]) as server:
        public = asyncssh.read_private_key(host_key).export_public_key().decode()
        ssh = {"port": server.get_port(), "known_hosts": node.write("known", f"* {public}")}
        ssh["totp_file"] = node.write("totp", "otpauth://totp/x?secret=JBSWY3DPEHPK3PXPJBSWY3DPEHPK3PXP&period=1")
        for _ in range(2):
            with pytest.raises(Refused, match="Next try"):
                await node.greet({"timeout": "15s"}, **ssh)
        over.set()
    assert len(codes) == 1
