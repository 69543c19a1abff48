"""A folder that stands in for /sys, since the test machines have no RAPL."""

from pathlib import Path

RANGE_UJ = 65_532_610_987
ZONES = {
    "intel-rapl:0": "package-0",
    "intel-rapl:0:0": "core",
    "intel-rapl:0:1": "dram",
    "intel-rapl:1": "package-1",
    "intel-rapl:2": "psys",
    "intel-rapl-mmio:0": "package-0",
}


class Sysfs:
    def __init__(self, path: Path, cpus: int):
        self.path = path
        for number in range(cpus):
            (path / f"devices/system/cpu/cpu{number}/topology").mkdir(parents=True)
        (path / f"devices/system/cpu/cpu{cpus}").mkdir()  # offline
        for zone, label in ZONES.items():
            self.counter(zone).parent.mkdir(parents=True)
            self.counter(zone).write_text(f"{RANGE_UJ - 1}\n")
            self.counter(zone).with_name("name").write_text(f"{label}\n")
            self.counter(zone).with_name("max_energy_range_uj").write_text(f"{RANGE_UJ}\n")

    def counter(self, zone: str) -> Path:
        return self.path / "class/powercap" / zone / "energy_uj"

    def draw(self, joules: int) -> None:
        """In each zone, of which three count."""
        for counter in map(self.counter, ZONES):
            draft = counter.with_name("draft")
            draft.write_text(f"{(int(counter.read_text()) + joules * 10**6) % RANGE_UJ}\n")
            draft.rename(counter)
