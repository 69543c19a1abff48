# One university cluster: there is no site to choose, only when to ask for drones and of which size.
# Every figure is illustrative. `twin:` is what the simulator knows and a policy never sees.
name: one-site
cycle: 60s
pool: {collector: cm.example.org}
policy:
  prices:
    wait: 0.02    # per core-hour waited
    carbon: 0.30  # per kg CO2e

sites:
  campus:
    backend: slurm
    ssh: {host: campus.example.org, user: pilot}
    limits: {cores: 256}
    pue: 1.4
    carbon: 350
    shapes:
      part: {cores: 8, memory: 32GiB, walltime: 12h, price: 0.012, watts: {idle: 3.5, busy: 11}}
      node: {cores: 32, memory: 128GiB, walltime: 12h, price: 0.012, watts: {idle: 3.5, busy: 11}}
    twin: {speed: 1.0, boot: 60s, queue_wait: 4m}
