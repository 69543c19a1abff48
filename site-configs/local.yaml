# Drones as processes on this machine: for a first try, or to lend one server to a pool.
# Jobs run under the daemon's account and can read its files, so lend it only to people you trust.

name: workstation
state: sqlite:///state.db          # three slashes: relative to this file
cycle: 10s

pool:
  collector: cm.example.org:9618
  token_file: overlay.token

drone:
  token_file: drone.token
  idle_exit: 1m                    # a local drone starts in seconds, so there is little reason to keep one

sites:
  here:
    backend: local
    limits: {cores: 8}             # required: there is no batch system to say when the machine is full
    shapes:
      half: {cores: 4, memory: 8GiB, walltime: 8h}
