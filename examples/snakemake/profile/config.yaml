executor: htcondor
jobs: 100
# A drone shares no file system with the submit host, so HTCondor carries the Snakefile, inputs and outputs.
shared-fs-usage: none
htcondor-jobdir: logs
default-resources:
  job_wrapper: wrapper.sh
  request_memory: 512MB
  request_disk: 100MB
  classad_MaxRuntime: 600
