"""The keys of the back ends that go through another HTCondor pool, or through TARDIS."""

from overlay.config.values import Section


class HostPoolConfig(Section, frozen=True, kw_only=True):
    pass


class TardisConfig(Section, frozen=True, kw_only=True):
    pass
