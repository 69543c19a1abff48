"""The keys of the back ends for batch systems."""

from overlay.config.values import Section


class RestConfig(Section, frozen=True, kw_only=True):
    pass


class PbsConfig(Section, frozen=True, kw_only=True):
    pass
