# Overlay on the cluster's own login node, under an ordinary account. docs/systemd.md has a user unit for it.

name: physics
# Without `state`, it is ~/.local/state/overlay/physics.db. SQLite needs a local disk: name one if home is on NFS.
cycle: 1m                          # spares a busy Slurm controller

pool:
  collector: cm.example.org:9618
  token_file: overlay.token        # relative to this file; others log in here too, so chmod 600

drone:
  token_file: drone.token
  setup:                           # runs on the worker, before HTCondor is looked for on PATH
    - . /etc/profile
    - module load htcondor

sites:
  hpc:
    backend: slurm                 # without `ssh:`, sbatch and squeue run on this machine
    command_dir: /opt/slurm/bin    # a systemd unit does not have your login shell's PATH
    limits: {cores: 128, pending: 4}
    budget: {core_hours: 20000, per: month}
    options: {partition: batch}
    shapes:
      node: {cores: 16, memory: 60GiB, walltime: 24h}
