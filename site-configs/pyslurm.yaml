# Overlay on a Slurm login node, through the pyslurm library. docs/slurm-rest.md says how to install that.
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
    backend: pyslurm
    limits: {cores: 256, pending: 10}
    options: {account: physics, partition: batch}
    shapes:
      small: {cores: 8, memory: 32GiB, walltime: {min: 2h, max: 12h}}
