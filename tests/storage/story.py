"""A physicist's analysis of images that lie at two sites, for a test and for benchmarks/locality.py."""

import hashlib
import random
from collections import Counter

from overlay import client
from tests import containers
from tests.storage.rig import PORTS, Federation

SITES = {"hpc": "a", "farm": "b"}  # each with the server beside it


class Story:
    def __init__(self, overlay, cores=4, **data):
        """One site is Slurm behind sshd, and the other has no batch system. Each has one drone of so many `cores`."""
        self.overlay, self.lab, self.federation = overlay, overlay.lab, Federation(overlay.lab._host)
        self.images, self.holders = {}, {}
        config = overlay.config
        config["drone"] |= containers.drone_keys() | {"idle_exit": "20s"}
        config["data"] = self.federation.config() | {"timeout": "100s"}
        overlay.shape["cores"] = cores
        node = {key: value for key, value in overlay.shape.items() if key != "options"}
        config["sites"]["farm"] = {"backend": "local", "shapes": {"node": node}}
        for name, site in config["sites"].items():
            site |= {"limits": {"drones": 1}, "data": self.federation.site(SITES[name], **data)}

    def store(self, count, size):
        """In one folder, with half of them at each site, in no order."""
        dice, sites = random.Random(0), [*SITES] * (count // 2)
        dice.shuffle(sites)
        for number, site in enumerate(sites):
            self.federation.put(SITES[site], f"sky/{number:04}.fits", image := dice.randbytes(size))
            self.images[f"{number:04}.fits"], self.holders[f"{number:04}.fits"] = hashlib.md5(image).hexdigest(), site

    def analyse(self):
        (script := self.lab.work_dir / "analyse").write_text('#!/bin/sh\nls /etc/in-the-image && md5sum "$1" >"$2"\n')
        script.chmod(0o755)
        return client.map(
            "./analyse {input} {stem}.sum",
            self.federation.url("sky/*.fits"),
            container=containers.image_file(),
            outputs=["{stem}.sum"],
            output_to=self.federation.url("results"),
            memory="128MiB",
            runtime="5m",
        )

    def results(self):
        """By image: what the storage has of its analysis."""
        lines = (content.decode().split() for content in self.federation.stored("results/*/*.sum").values())
        return {name: checksum for checksum, name in lines}

    def bytes_read(self):
        """By the site that ran the job and the site whose server sent them, from the plug-in's records."""
        beside, sums = {str(PORTS[server]): site for site, server in SITES.items()}, Counter()
        read = "ChirpOverlayReads isnt undefined"
        for row in self.lab.run(
            "condor_history", "-const", read, "-af", "LastRemoteHost", "ChirpOverlayReads"
        ).splitlines():
            slot, server, _, size, _ = row.split()
            sums[slot.split(".")[1], beside[server.rpartition(":")[2]]] += int(size)
        return sums
