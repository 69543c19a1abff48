accounting:
  keep: 3650d
cycle: 1s
drone:
  condor_config:
    JAVA: ''
    NETWORK_INTERFACE: 127.0.0.1
  condor_dir: /opt/condor/usr
  idle_exit: 10m
  token_file: /srv/lab/drone-408a61.token
name: lab
policy:
  prices:
    carbon: 5
pool:
  collector: cm.invalid:9618
  token_file: /srv/lab/overlay-5098d7.token
sites:
  hpc:
    backend: slurm
    budget: &id001
      amount: 5000
      per: month
    carbon: 300
    electricity: 0.25
    limits:
      cores: 4
    pue: 1.2
    shapes: &id002
      node:
        cores: 4
        memory: 8GiB
        options:
          partition: batch
        price: 0.01
        walltime: 1h
        watts:
          busy: 15
          idle: 5
    ssh: &id003
      host: 127.0.0.1
      key_file: /srv/lab/ssh/id
      known_hosts: /srv/lab/ssh/known_hosts
      port: 23683
      user: nobody
  spare:
    backend: slurm
    budget: *id001
    carbon: 300
    electricity: 0.25
    limits:
      cores: 0
    pue: 1.2
    shapes: *id002
    ssh: *id003
state: sqlite:////srv/lab/state.db
