# TARDIS's settings for the lab. Each name in braces after a dollar sign is filled in for the run.
BatchSystem:
  adapter: HTCondor
  max_age: 0.03  # minutes: just under a cycle
  options: {pool: "${collector}"}
  # Memory and disk would only make a full drone look underused.
  ratios: {cpu_ratio: Real(TotalSlotCpus-Cpus)/TotalSlotCpus}
Sites:
  - {name: hpc, adapter: Slurm, quota: ${limit}, drone_heartbeat_interval: ${heartbeat_s}}
hpc:
  executor: !SSHExecutor
    host: ${host}
    port: ${port}
    username: ${user}
    client_keys: ["${key_file}"]
    known_hosts: ${known_hosts}
  MachineTypes: ${machine_types}
  MachineTypeConfiguration:
    cores4: &batch {Walltime: 60, Partition: batch, StartupCommand: "${pilot}"}
    cores8: *batch
  MachineMetaData:
    cores4: {Cores: 4, Memory: 8, Disk: 1}
    cores8: {Cores: 8, Memory: 16, Disk: 1}
