"""The cluster's login node."""

from pathlib import Path

import asyncssh

from overlay.lab.host import Daemon, Host, listening


def set_up_sshd(host: Host, shim_dir: Path) -> dict[str, str | int]:
    """Return the `ssh:` settings of a site behind it."""
    port, account = host.port(), host.account
    host.folder("ssh")
    host_key, user_key = (asyncssh.generate_private_key("ssh-ed25519") for _ in range(2))
    env = {**host.login_env, "PATH": f"{shim_dir}:{host.env['PATH']}"}
    settings = {
        "ListenAddress": f"127.0.0.1:{port}",
        "HostKey": host.write("ssh/host_key", host_key.export_private_key(), 0o600),
        "AuthorizedKeysFile": host.write("ssh/authorized_keys", user_key.export_public_key()),
        "AuthenticationMethods": "publickey",
        "PidFile": "none",
        # The keys are under /tmp, which everyone may write.
        "StrictModes": "no",
        "SetEnv": " ".join(f"{name}={value}" for name, value in env.items()),
        "Subsystem": "sftp internal-sftp",
    }
    if root := host.programs.root:
        settings["SshdSessionPath"] = root / "usr/lib/openssh/sshd-session"
        settings["SshdAuthPath"] = root / "usr/lib/openssh/sshd-auth"
    sshd = host.programs.paths["sshd"]
    # Tests fail to log in on purpose. OpenSSH before 9.8 neither punishes that nor knows the setting.
    if b"persourcepenalties" in sshd.read_bytes():
        settings["PerSourcePenalties"] = "no"
    config = host.write("ssh/sshd_config", "".join(f"{name} {value}\n" for name, value in settings.items()))

    # Only sshd sees this entry, which gives the account a shell and a home inside the lab.
    passwd = f"{account.pw_name}:*:{account.pw_uid}:{account.pw_gid}::{host.home}:/bin/sh\n"
    wrapper = {
        "LD_PRELOAD": str(host.programs.nss_wrapper),
        "NSS_WRAPPER_PASSWD": str(host.write("ssh/passwd", passwd)),
        "NSS_WRAPPER_GROUP": str(host.write("ssh/group", f"{account.pw_name}:x:{account.pw_gid}:\n")),
    }
    host.daemons["sshd"] = Daemon([sshd, "-D", "-f", config, "-E", host.log("sshd")], lambda: listening(port), wrapper)
    known_host = f"[127.0.0.1]:{port} {host_key.export_public_key().decode()}"
    return {
        "host": "127.0.0.1",
        "port": port,
        "user": account.pw_name,
        "key_file": str(host.write("ssh/id", user_key.export_private_key(), 0o600)),
        "known_hosts": str(host.write("ssh/known_hosts", known_host)),
    }
