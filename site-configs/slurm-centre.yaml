# A strict computing centre: certificates, a second factor, several login nodes, and workers with no route out.
# docs/ssh.md and docs/drones.md explain each part. Leave out what your centre does not need.

name: physics
state: sqlite:////var/lib/overlay/state.db

pool:
  collector: cm.example.org:9618
  token_file: overlay.token

drone:
  signing_key:                       # each drone gets a token of its own
    file: drones.key                 # a copy of passwords.d/drones on the central manager
    name: drones
    identity: drone@example.org
    queue_wait: 2d                   # a drone that waits longer is replaced

sites:
  centre:
    backend: slurm
    ssh:
      host: login1.centre.example.org
      other_hosts: [login2.centre.example.org]
      user: pilot
      key_file: ssh/id_ed25519       # ssh/id_ed25519-cert.pub is used if it is there
      known_hosts: ssh/known_hosts
      # totp_file: ssh/totp
    drone:
      condor_tarball:                # the daemon fetches it, and uploads it once
        url: https://files.example.org/condor-x86_64_AlmaLinux9-stripped.tar.gz
        sha256: "0000000000000000000000000000000000000000000000000000000000000000"
        stage: true
      relay:
        url: socks5://gateway.centre.example.org:1080
        library: ~/lib/libproxychains4.so
    limits: {cores: 512}
    options: {account: physics, partition: batch}
    shapes:
      node: {cores: 128, memory: 240GiB, walltime: 24h}
