# A farm, and two sites with GPUs. A GPU's price and draw are spread over the cores beside it.
# Every figure is illustrative. `twin:` is what the simulator knows and a policy never sees.
name: gpu-mix
cycle: 60s
pool: {collector: cm.example.org}
policy:
  prices:
    wait: 0.02    # per core-hour waited
    carbon: 0.30  # per kg CO2e

sites:
  farm:
    backend: slurm
    ssh: {host: farm.example.org, user: pilot}
    limits: {cores: 192}
    pue: 1.4
    carbon: 350
    shapes:
      half: {cores: 16, memory: 64GiB, walltime: 24h, price: 0.010, watts: {idle: 4, busy: 12}}
    twin: {speed: 1.0, boot: 60s, queue_wait: 5m}

  # Eight GPUs, in pairs, for which others queue too.
  accelerators:
    backend: slurm
    ssh: {host: accelerators.example.org, user: pilot}
    limits: {cores: 64}
    pue: 1.2
    carbon: 200
    shapes:
      pair: {cores: 16, memory: 128GiB, gpus: 2, walltime: 12h, price: 0.06, watts: {idle: 10, busy: 45}}
    twin: {speed: 1.1, boot: 90s, queue_wait: 20m}

  # Four more, rented one at a time.
  cloud:
    backend: slurm
    ssh: {host: cloud.example.org, user: pilot}
    limits: {cores: 32}
    pue: 1.15
    carbon: 250
    shapes:
      single: {cores: 8, memory: 64GiB, gpus: 1, walltime: 48h, price: 0.15, watts: {idle: 10, busy: 45}}
    twin: {speed: 1.2, boot: 120s}
