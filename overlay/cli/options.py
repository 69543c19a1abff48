"""The options that several commands share."""

from collections.abc import Callable
from pathlib import Path

import click

from overlay.config import units


class Unit(click.ParamType[float]):
    """A value written as in the configuration."""

    def __init__(self, name: str, parse: Callable[[str], float]) -> None:
        self.name, self._parse = name, parse

    def convert(self, value: object, param: click.Parameter | None, ctx: click.Context | None) -> float:
        try:
            return self._parse(str(value))
        except ValueError as error:
            self.fail(f"{error}.", param, ctx)


DURATION = Unit("duration", lambda text: 0 if text in ("0", "0s", "0m", "0h") else units.duration(text))

DEFAULT_CONFIG = "/etc/overlay/overlay.yaml"

config_option = click.option(
    "-c",
    "--config",
    "path",
    type=click.Path(path_type=Path),
    default=DEFAULT_CONFIG,
    envvar="OVERLAY_CONFIG",
    metavar="FILE",
    help="The configuration. Default: $OVERLAY_CONFIG, else /etc/overlay/overlay.yaml.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON instead.")
format_option = click.option("--format", "trace_format", metavar="NAME", help="The trace's format, if it is misjudged.")
max_delay_option = click.option(
    "--max-delay", "max_delay_s", type=DURATION, default="0", help="The delay that every job allows."
)
carbon_price_option = click.option(
    "--carbon-price", type=Unit("number", units.number), help="Per kg of CO2e, instead of policy.prices.carbon."
)
