# One Slurm cluster, reached over SSH: the usual starting point. docs/configuration.md has every key.
# Copy it, put in your own names, then run:  overlay check -c overlay.yaml --connect

name: physics                      # marks this instance's drones in squeue
state: sqlite:////var/lib/overlay/state.db

pool:
  collector: cm.example.org:9618   # the workers must reach this address too
  token_file: overlay.token        # relative to this file; htcondor/central-manager.conf shows how to sign it

drone:
  token_file: drone.token          # travels to the site, so it is a different token with fewer rights
  condor_dir: ~/condor             # holds sbin/condor_master on the workers; leave out if it is on their PATH
  idle_exit: 5m

sites:
  hpc:
    backend: slurm
    ssh:
      host: login.hpc.example.org
      user: pilot
      key_file: ssh/id_ed25519     # without a passphrase
      known_hosts: ssh/known_hosts # must hold the login node's key
    limits:
      cores: 256                   # pending drones count
      pending: 10
    options:                       # sbatch's long options
      account: physics
      partition: batch
    shapes:
      # With a range, a drone's walltime suits the waiting jobs, and Slurm may shorten it to start it sooner.
      small: {cores: 8, memory: 32GiB, walltime: {min: 2h, max: 12h}}
      # A job starts only on a drone with enough time left, so offer one shape for the longest jobs.
      long: {cores: 8, memory: 32GiB, walltime: 3d, options: {partition: long}}
