"""What a VM or a pod would run, run as processes on the lab."""

import base64
import gzip
import os
import secrets
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil

from overlay.lab.supervisor import kill
from overlay.lab.waiting import wait_for


class Guest:
    def __init__(self, parent):
        self.folder = parent / f"guest-{secrets.token_hex(3)}"
        self.folder.mkdir()
        self.folder.chmod(0o755)
        self._left = []

    def _run(self, argv, **popen):
        with (self.folder / "console").open("w") as console:
            self.process = psutil.Popen(argv, stdin=subprocess.DEVNULL, stdout=console, stderr=console, **popen)

    @property
    def console(self):
        return (self.folder / "console").read_text()

    def wait(self):
        return self.process.wait(120)

    def note_processes(self):
        with suppress(psutil.NoSuchProcess):
            self._left += self.process.children(recursive=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.note_processes()
        kill([self.process, *self._left])
        self.process.wait()


class Hardware:
    """Stands in for the two commands by which user data changes its machine, and notes their calls."""

    def __init__(self, parent):
        self.bin = parent / "stand-ins"
        self.bin.mkdir()
        self.power_off = str(self.bin / "note-off")
        for name in ("note-off", "ip"):
            (self.bin / name).write_text(f'#!/bin/sh\necho {name} "$@" >>"$CALLS"\n')
            (self.bin / name).chmod(0o755)


class Vm(Guest):
    def __init__(self, hardware, user_data):
        super().__init__(hardware.bin.parent)
        text = gzip.decompress(user_data).decode()
        # Never run a script that could reach the real command.
        assert f"\npower_off={hardware.power_off}\n" in text and text.count("power_off=") == 1
        assert "poweroff" not in text
        self.per_boot = self.folder / "cloud/scripts/per-boot"
        self.per_boot.mkdir(parents=True)
        (script := self.folder / "cloud/instance/scripts/part-001").parent.mkdir(parents=True)
        script.write_text(text)
        script.chmod(0o700)
        self.env = {
            "PATH": f"{hardware.bin}:/usr/bin:/bin",
            "TMPDIR": str(self.folder),
            "CALLS": str(self.folder / "calls"),
        }
        (self.folder / "calls").touch()
        powerless = [] if os.geteuid() else ["setpriv", "--bounding-set=-sys_boot,-net_admin"]
        # The outer shell is cloud-init.
        self._run([*powerless, "sh", "-c", '"$0"; exit $?', script], env=self.env, cwd="/")

    @property
    def calls(self):
        return (self.folder / "calls").read_text().splitlines()

    def wait_for_power_off(self):
        wait_for(lambda: "note-off" in self.calls, "the machine to power off", 120)

    def shut_down(self):
        """As systemd begins it."""
        self.note_processes()
        self.process.terminate()


class Pod(Guest):
    """The container's command and environment, with folders in place of its volumes."""

    def __init__(self, lab, rig, name, mounted_at):
        super().__init__(lab.dir)
        spec = rig.call("GET", f"pods/{name}")["spec"]
        [container], volumes = spec["containers"], {volume["name"]: volume for volume in spec["volumes"]}
        user = None if os.geteuid() else spec["securityContext"]["runAsUser"]
        for mount in container["volumeMounts"]:
            (folder := Path(self._inside(mount["mountPath"]))).mkdir()
            folder.chmod(0o777)
            if secret := volumes[mount["name"]].get("secret"):
                for key, data in rig.call("GET", f"secrets/{secret['secretName']}")["data"].items():
                    (folder / key).write_bytes(base64.b64decode(data))
                    os.utime(folder / key, (mounted_at, mounted_at))
                    (folder / key).chmod(secret["defaultMode"])
                    os.chown(folder / key, -1, spec["securityContext"]["fsGroup"] if user else -1)
        shell, script = container["command"]
        env, fields = {"PATH": "/usr/bin:/bin"}, {"spec.nodeName": spec.get("nodeName", "worker-1")}
        for pair in container["env"]:
            source = pair.get("valueFrom")
            env[pair["name"]] = fields[source["fieldRef"]["fieldPath"]] if source else self._inside(pair["value"])
        self._run([shell, self._inside(script)], env=env, cwd="/", user=user, group=user, start_new_session=True)

    def _inside(self, path):
        return f"{self.folder}{path}"
