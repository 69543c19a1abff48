# Three sites on different terms: a free one, a grant and a paid one. docs/configuration.md has every key.

name: federation
state: sqlite:////var/lib/overlay/state.db

pool:
  collector: cm.example.org:9618
  token_file: overlay.token

jobs:
  default_runtime: 2h              # assumed for a job that declares none

policy:
  name: overlay
  prices:                          # in the currency of `price`
    wait: 0.02                     # what a core-hour of waiting is worth
    energy: 0.25                   # per kWh
  backfill: true                   # on by default, like prediction and routing
# Or start a drone where (waiting jobs) / (price relative to the cheapest) exceeds theta:
# policy:
#   name: threshold
#   theta: 4

data:
  redirectors: [root://xrootd.example.org]   # asked where jobs' root:// inputs are

drone:                             # a site or a shape may override any of these
  token_file: drone.token
  condor_tarball:                  # each worker downloads it
    url: https://software.example.org/condor-x86_64_AlmaLinux9-stripped.tar.gz
    sha256: "0000000000000000000000000000000000000000000000000000000000000000"  # put in what sha256sum prints
  condor_config:
    UPDATE_INTERVAL: 120

sites:
  campus:                          # no price, so it is free and is filled first
    backend: slurm
    ssh: &login                    # the other sites reuse these with <<
      host: login.campus.example.org
      user: pilot
      key_file: ssh/id_ed25519
      known_hosts: ssh/known_hosts
    limits: {cores: 128}
    min_drones: 1                  # stands ready even when no job waits
    drone:
      condor_dir: /opt/condor      # instead of the tarball
    shapes:
      small:                       # stands for small-2, small-4 and small-8
        cores: {min: 2, max: 8}
        memory: 16GiB              # with the most cores, like disk
        disk: 100GiB
        walltime: 24h
        watts: {idle: 4, busy: 12} # per core
        os: AlmaLinux9

  national:
    backend: slurm
    ssh:
      <<: *login
      host: login.national.example.org
      jump: {host: gate.national.example.org}   # with the same user, key and known hosts
    groups: [cms, atlas]           # only these accounting groups and their subgroups
    limits: {cores: 2048, pending: 8}
    # A grant, released evenly so that it lasts. It ends as 1 January begins, in UTC.
    budget: {core_hours: 2000000, from: 2026-01-01, until: 2030-01-01}
    options: {account: hep042}
    data: {storage: [root://se.national.example.org], caches: [root://xcache.national.example.org]}
    speed: 1.5                     # a first guess, which history corrects
    drone:
      scratch_dir: /local/scratch
      apptainer: true              # for jobs' container_image
      cvmfs: [sft.cern.ch]
      setup:
        - . /etc/profile
        - module load apptainer
        - export https_proxy=http://proxy.national.example.org:3128
    shapes:
      node:
        cores: 128
        memory: 240GiB
        walltime: {min: 6h, max: 2d}   # a shorter drone may start in a gap of the site's schedule
        watts: {idle: 2, busy: 6}
        fill_energy: 2kWh          # only a job that is predicted to use less fills a gap in a drone
        price: 0.004               # the grant is counted in core-hours; this ranks the site after campus
        os: AlmaLinux9
        attributes: {Country: NO}   # for jobs' Requirements; NO stays text
        options: {partition: cpu, exclusive: true}

  rented:
    backend: slurm
    ssh: {<<: *login, host: login.rented.example.org}
    limits: {drones: 4}
    budget: {amount: 1500, per: month}
    shapes:
      gpu:
        cores: 16
        memory: 120GiB
        gpus: 2
        walltime: 12h
        watts: {idle: 12, busy: 55}
        price: 0.02
        gpu_price: 1.50            # per GPU-hour, on top
        attributes: {GPUs_Capability: 8.0, GPUs_GlobalMemoryMb: 40000}
        options: {partition: gpu, gres: "gpu:a100:2"}
        drone: {idle_exit: 1m}     # too dear to keep waiting
