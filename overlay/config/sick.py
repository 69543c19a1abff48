"""The section `sick_nodes`."""

from msgspec import field

from overlay.config.values import Duration, Section, Switch


class SickNodesConfig(Section, frozen=True, kw_only=True):
    enabled: Switch = True
    pause_s: Duration = field(default=1800, name="pause")
