# A PBS cluster and a Torque cluster, over SSH. See docs/pbs.md.
# Copy it, put in your own names, then run:  overlay check -c overlay.yaml --connect

name: physics

pool:
  collector: cm.example.org:9618
  token_file: overlay.token

drone:
  token_file: drone.token
  condor_dir: ~/condor

sites:
  hpc:
    backend: pbs
    ssh: {host: login.hpc.example.org, user: pilot, key_file: ssh/id_ed25519, known_hosts: ssh/known_hosts}
    command_dir: /opt/pbs/bin      # a command over SSH often gets a bare PATH
    limits: {cores: 512, pending: 10}
    options: {queue: workq, project: physics}
    shapes:
      small: {cores: 8, memory: 32GiB, walltime: {min: 2h, max: 12h}}
      # select=2:ncpus=128:mem=245760mb:model=rome
      wide: {nodes: 2, cores: 128, memory: 240GiB, walltime: 1d, options: {chunk: model=rome, place: "scatter:excl"}}
  campus:
    backend: pbs
    pbs: {dialect: torque}
    ssh: {host: login.campus.example.org, user: pilot, key_file: ssh/id_ed25519, known_hosts: ssh/known_hosts}
    limits: {cores: 64}
    options: {queue: batch}
    shapes:
      small: {cores: 8, memory: 16GiB, walltime: 12h}
