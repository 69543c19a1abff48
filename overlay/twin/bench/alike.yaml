# Three clusters of one consortium, with the same machines and tariff. Only their queues differ a little.
# Every figure is illustrative. `twin:` is what the simulator knows and a policy never sees.
name: alike
cycle: 60s
pool: {collector: cm.example.org}
policy:
  prices:
    wait: 0.02    # per core-hour waited
    carbon: 0.30  # per kg CO2e

sites:
  north:
    backend: slurm
    ssh: {host: north.example.org, user: pilot}
    limits: {cores: 96}
    pue: 1.3
    carbon: 300
    shapes: &shapes
      half: {cores: 16, memory: 64GiB, walltime: 24h, price: 0.012, watts: {idle: 3, busy: 10}}
    twin: {speed: 1.0, boot: 60s, queue_wait: 3m}

  east:
    backend: slurm
    ssh: {host: east.example.org, user: pilot}
    limits: {cores: 96}
    pue: 1.3
    carbon: 300
    shapes: *shapes
    twin: {speed: 1.0, boot: 60s, queue_wait: 6m}

  west:
    backend: slurm
    ssh: {host: west.example.org, user: pilot}
    limits: {cores: 96}
    pue: 1.3
    carbon: 300
    shapes: *shapes
    twin: {speed: 1.0, boot: 60s, queue_wait: 4m}
