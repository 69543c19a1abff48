# shellcheck shell=sh
# Finds the GPUs that the site has granted. It stands before software.sh, after the variables gpus and gpu_flags.
# shellcheck disable=SC2154,SC2329,SC2034,SC2016,SC2086,SC2046

# Discovery keeps to CUDA_VISIBLE_DEVICES, in which Slurm, PBS and HTCondor name what they grant. Torque writes a file.
find_gpus() {
    if [ -z "${CUDA_VISIBLE_DEVICES:-}" ] && [ -s "${PBS_GPUFILE:-}" ]; then
        CUDA_VISIBLE_DEVICES=$(sed -n "s/^$(uname -n | cut -d . -f 1)\(\..*\)\{0,1\}-gpu//p" "$PBS_GPUFILE" | paste -sd ,)
        export CUDA_VISIBLE_DEVICES
    fi
    named=${CUDA_VISIBLE_DEVICES:-${GPU_DEVICE_ORDINAL:-}} why='the site has granted none'
    [ -n "$named${SLURM_JOB_GPUS:-}${SLURM_STEP_GPUS:-}" ] || [ -z "${SLURM_JOB_ID:-}" ] || return
    limited "$libexec/condor_gpu_discovery" -properties $gpu_flags || return
    set -- $(printf %s "$said" | sed -n 's/^DetectedGPUs="\(.*\)"/\1/p' | tr , ' ')
    why="it finds $# of $gpus"
    [ $# -gt 0 ] || return
    if [ $# -gt "$gpus" ] && [ -z "$named" ] && [ -n "${SLURM_JOB_ID:-}${PBS_JOBID:-}" ]; then
        why="it sees $#, and the site does not say which $gpus are its own. Set CUDA_VISIBLE_DEVICES in drone.setup"
        return 1
    fi
    echo "DetectedGPUs=\"$(echo "$@" | cut -d ' ' -f "-$gpus" | sed 's/ /, /g')\"" >gpus
    printf %s "$said" | grep '^[A-Za-z0-9_]*=' | grep -v ^DetectedGPUs >>gpus
    chmod 644 gpus
    has 'MACHINE_RESOURCE_INVENTORY_GPUs = /bin/cat $(LOCAL_DIR)/gpus'
    [ $# -ge "$gpus" ]
}
