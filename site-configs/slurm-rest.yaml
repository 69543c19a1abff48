# One Slurm cluster, through its REST service. See docs/slurm-rest.md.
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
    backend: slurm-rest
    rest:
      url: https://slurm.hpc.example.org:6820   # the API's version is found by asking
      # Run again before the token expires. Or give token_file, and renew that file yourself.
      token_command: ssh pilot@login.hpc.example.org scontrol token lifespan=86400
    drone:
      setup: [. /etc/profile]      # by REST, a job inherits no login environment
    limits: {cores: 256, pending: 10}
    options: {account: physics, partition: batch}
    shapes:
      small: {cores: 8, memory: 32GiB, walltime: {min: 2h, max: 12h}}
