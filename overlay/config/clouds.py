"""The keys of the back ends for clouds."""

from overlay.config.values import Section


class Ec2Config(Section, frozen=True, kw_only=True):
    pass


class OpenStackConfig(Section, frozen=True, kw_only=True):
    pass


class KubernetesConfig(Section, frozen=True, kw_only=True):
    pass
