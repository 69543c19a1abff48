# A Moab cluster through TARDIS's adapter, which needs the extra `tardis`. See docs/tardis.md.
# `overlay import tardis FILE` writes such a file from the one that you have.

name: physics
state: sqlite:////var/lib/overlay/state.db

pool:
  collector: cm.example.org:9618
  token_file: overlay.token

drone:
  token_file: drone.token

sites:
  moab:
    backend: tardis
    tardis:
      file: moab.yml                   # its Sites name the adapter, and its site block has the adapter's settings
    ssh:                               # in place of the file's executor
      host: login.hpc.example.org
      user: pilot
      key_file: ssh/id_ed25519
      known_hosts: ssh/known_hosts
    limits: {cores: 200}
    shapes:
      large: {cores: 20, memory: 120GiB, walltime: 2d, options: {machine-type: d2.large}}
