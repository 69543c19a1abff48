#!/bin/sh
# TARDIS brings no drone, so this is the site's: one startd with the rules of overlay's, and no master to wait for.
# The first argument is the pool's configuration, the second the idle exit in seconds, or 0 for none.
set -e
export PATH="${1%/*}/bin:/usr/bin:/bin"
home=$(mktemp -d "${1%/*}/tmp/pilot.XXXXXX")
mkdir "$home/execute"
cat "$1" - >"$home/config" <<END
LOG = $home
LOCK = $home
RUN = $home
EXECUTE = $home/execute
STARTD_NAME = slurm-$SLURM_JOB_ID
TardisDroneUuid = "${TardisDroneUuid:?}"
STARTD_ATTRS = TardisDroneUuid
NUM_CPUS = ${TardisDroneCores:?}
MEMORY = ${TardisDroneMemory:?}
NUM_SLOTS = 1
NUM_SLOTS_TYPE_1 = 1
SLOT_TYPE_1 = 100%
SLOT_TYPE_1_PARTITIONABLE = true
# A narrow job must not inherit a wide job's slot, and a drain must evict nothing.
START = DynamicSlot =!= true || TARGET.RequestCpus == Cpus
MAXJOBRETIREMENTTIME = 1000000
STARTD_NOCLAIM_SHUTDOWN = $2
# The idle exit is only looked at this often.
UPDATE_INTERVAL = 2
POLLING_INTERVAL = 2
FILESYSTEM_DOMAIN = pilot
FILETRANSFER_PLUGINS = \$(LIBEXEC)/curl_plugin
RUNBENCHMARKS = false
STARTD_DETECT_GPUS =
DOCKER =
SINGULARITY =
END
CONDOR_CONFIG=$home/config exec condor_startd -f
