# One OpenStack project. See docs/clouds.md.

name: physics
state: sqlite:////var/lib/overlay/state.db

pool:
  collector: cm.example.org:9618
  token_file: overlay.token

drone:
  token_file: drone.token
  boot: 3m

sites:
  cloud:
    backend: openstack
    openstack:
      clouds_file: clouds.yaml     # as the dashboard offers it for a new application credential
    limits: {cores: 128}
    options:
      image: htcondor-worker       # with cloud-init and HTCondor, whose own service is disabled
      networks: private
    shapes:
      small: {cores: 4, memory: 7GiB, walltime: 1d, options: {flavor: m1.large}}
      large: {cores: 8, memory: 15GiB, walltime: 1d, options: {flavor: m1.xlarge, volume-gb: 100}}
