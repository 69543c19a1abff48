# Edge, farm and cloud: each tier is dearer and faster than the one before.
# Every figure is illustrative. `twin:` is what the simulator knows and a policy never sees.
name: tiers
cycle: 60s
pool: {collector: cm.example.org}
policy:
  prices:
    wait: 0.02    # per core-hour waited
    carbon: 0.30  # per kg CO2e

sites:
  # A few small machines beside the instrument.
  edge:
    backend: slurm
    ssh: {host: edge.example.org, user: pilot}
    limits: {cores: 32}
    pue: 1.1
    carbon: 350
    shapes:
      box: {cores: 4, memory: 8GiB, walltime: 8h, price: 0.004, watts: {idle: 2, busy: 7}}
    twin: {speed: 0.6, boot: 30s}

  farm:
    backend: slurm
    ssh: {host: farm.example.org, user: pilot}
    limits: {cores: 160}
    pue: 1.4
    carbon: 350
    shapes:
      small: {cores: 8, memory: 32GiB, walltime: 24h, price: 0.010, watts: {idle: 4, busy: 12}}
      large: {cores: 32, memory: 128GiB, walltime: 24h, price: 0.010, watts: {idle: 4, busy: 12}}
    twin: {speed: 1.0, boot: 60s, queue_wait: 10m}

  # An elastic Slurm partition of rented machines: no queue, but a slow boot.
  cloud:
    backend: slurm
    ssh: {host: cloud.example.org, user: pilot}
    limits: {cores: 96}
    pue: 1.15
    carbon: 250
    shapes:
      small: {cores: 4, memory: 16GiB, walltime: 72h, price: 0.045, watts: {idle: 2.5, busy: 8}}
      large: {cores: 16, memory: 64GiB, walltime: 72h, price: 0.045, watts: {idle: 2.5, busy: 8}}
    twin: {speed: 1.3, boot: 120s}
