"""The feeds, by their names in the configuration."""

from overlay.signals.feeds.electricity_maps import ElectricityMaps
from overlay.signals.feeds.energy_charts import EnergyCharts
from overlay.signals.feeds.entsoe import Entsoe
from overlay.signals.feeds.feed import Feed
from overlay.signals.feeds.prometheus import Prometheus
from overlay.signals.feeds.uk import UkCarbonIntensity
from overlay.signals.feeds.watttime import WattTime

FEEDS: dict[str, type[Feed]] = {
    "electricity-maps": ElectricityMaps,
    "uk-carbon-intensity": UkCarbonIntensity,
    "watttime": WattTime,
    "entsoe": Entsoe,
    "energy-charts": EnergyCharts,
    "prometheus": Prometheus,
}
