# Three sites that pull different ways.
# Every figure is illustrative. `twin:` is what the simulator knows and a policy never sees.
name: unlike
cycle: 60s
pool: {collector: cm.example.org}
policy:
  prices:
    wait: 0.02    # per core-hour waited
    carbon: 0.30  # per kg CO2e

sites:
  # Whole nodes, fast and efficient, after a long queue.
  hpc:
    backend: slurm
    ssh: {host: hpc.example.org, user: pilot}
    limits: {cores: 128}
    pue: 1.15
    carbon: 200
    shapes:
      node: {cores: 64, memory: 256GiB, walltime: 24h, price: 0.012, watts: {idle: 2.5, busy: 8}}
    twin: {speed: 1.25, boot: 90s, queue_wait: 30m}

  # Old machines: cheap, slow, and on a dirty grid.
  institute:
    backend: slurm
    ssh: {host: institute.example.org, user: pilot}
    limits: {cores: 96}
    pue: 1.6
    carbon: 450
    shapes:
      small: {cores: 8, memory: 24GiB, walltime: 48h, price: 0.007, watts: {idle: 5, busy: 14}}
    twin: {speed: 0.8, boot: 60s, queue_wait: 5m}

  # Clean and quick to start, but dearer, and for short stays only.
  hydro:
    backend: slurm
    ssh: {host: hydro.example.org, user: pilot}
    limits: {cores: 64}
    pue: 1.2
    carbon: 30
    shapes:
      half: {cores: 16, memory: 64GiB, walltime: 6h, price: 0.018, watts: {idle: 3, busy: 10}}
    twin: {speed: 1.0, boot: 60s, queue_wait: 2m}
