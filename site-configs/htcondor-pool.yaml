# Drones as jobs in another HTCondor pool, and behind an HTCondor-CE. docs/htcondor-sites.md explains both.

name: physics
state: sqlite:////var/lib/overlay/state.db

pool:
  collector: cm.example.org:9618
  token_file: overlay.token

drone:
  token_file: drone.token

sites:
  campus:
    backend: htcondor
    htcondor:
      collector: cm.campus.example.org
      schedd: ap1.campus.example.org   # leave out if that pool has only one
      token_file: campus.token         # an IDTOKEN of that pool, with READ and WRITE
      attributes: {ProjectName: physics}
    limits: {cores: 256, pending: 10}
    options:                           # submit commands
      accounting_group: guests
      requirements: OpSysMajorVer == 9
    shapes:
      eight: {cores: 8, memory: 16GiB, walltime: 12h}

  grid:
    backend: htcondor
    htcondor:
      ce: true
      collector: ce.example.org:9619   # by the name in its certificate
      scitoken_file: ce.token          # read at every call, so whatever renews it need not tell overlay
    limits: {cores: 512, pending: 10}
    shapes:
      eight: {cores: 8, memory: 16GiB, walltime: 48h, options: {batch_queue: long}}
