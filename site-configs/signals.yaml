# Carbon, price and power at three sites. docs/signals.md describes each source.

name: green
pool:
  collector: cm.example.org:9618
  token_file: overlay.token
drone:
  token_file: drone.token

jobs:
  max_delay: {production: 12h, production.calibration: 0s}   # by accounting group, unless a job says otherwise

policy:
  prices: {wait: 0.02, carbon: 0.30}   # in pounds here, like `price` and `electricity`

sites:
  reading:
    backend: slurm
    ssh: &login {host: login.reading.example.org, user: pilot, key_file: ssh/id_ed25519, known_hosts: ssh/known_hosts}
    pue: 1.3
    carbon: {feed: uk-carbon-intensity, zone: RG10}
    electricity: 0.24                  # per kWh
    power: 20kW                        # a hard cap, with the pue
    shapes: &shapes
      node: {cores: 32, memory: 128GiB, walltime: 12h, price: 0.01, watts: {idle: 3, busy: 10}}

  bonn:
    backend: slurm
    ssh: {<<: *login, host: login.bonn.example.org}
    carbon: {feed: energy-charts, zone: DE}
    # or: {feed: electricity-maps, zone: DE, key_file: electricity-maps.key}
    electricity: {feed: energy-charts, zone: DE-LU, exchange_rate: 0.85}   # what a euro is worth
    # or: {feed: entsoe, zone: 10Y1001A1001A82H, key_file: entsoe.key, exchange_rate: 0.85}
    shapes: *shapes

  solar:
    backend: slurm
    ssh: {<<: *login, host: login.solar.example.org}
    carbon: 40                         # g CO2e per kWh
    # or: {file: grid.csv, column: intensity}
    electricity: 0
    power:
      feed: prometheus
      url: https://metrics.solar.example.org
      query: min_over_time(spare_power_kilowatts[15m])
      unit: kW
      fallback: 5kW                    # while the feed is dead
    shapes: *shapes
