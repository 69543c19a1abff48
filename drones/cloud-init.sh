# shellcheck shell=sh
# A virtual machine's user data, which cloud-init runs as root: one drone, and then power off. Needs no daemon.
#
# Overlay puts these before it:
#   variables  walltime, ends_at, hide_metadata, power_off (a command)
#   functions  print_drone
# shellcheck disable=SC2154,SC2329

fail() { echo "drone: failed: $*"; exit 1; }
is_due() { [ "$(date +%s)" -ge "$ends_at" ]; }

finish() {
    trap '' EXIT HUP INT TERM
    if [ -n "$drone" ] && kill -s TERM "$drone" 2>/dev/null; then
        # Time to give its jobs back, and no more.
        for _ in 1 2 3 4 5 6 7 8 9 10; do
            ! is_due && kill -0 "$drone" 2>/dev/null && sleep 1
        done
    fi
    [ -z "$folder" ] || rm -rf "$folder"
    eval "$power_off"
}

# cloud-init runs user data only once, so after a reboot the machine would idle for ever.
guard_reboot() {
    per_boot=${0%/instance*/scripts/*}/scripts/per-boot
    [ -d "$per_boot" ] || return 0
    printf '#!/bin/sh\n%s\n' "$power_off" >"$per_boot/overlay-power-off" && chmod 700 "$per_boot/overlay-power-off"
}

# The metadata service gives anyone on the machine this script, and the credentials of the machine's role.
hide_from_jobs() {
    jobs_uid=$(id -u nobody)
    ip -4 rule add to 169.254.169.254 uidrange "$jobs_uid-$jobs_uid" prohibit ||
        fail "cannot hide the metadata service from jobs. Add iproute2 to the image, or set hide_metadata to false"
    # This fails only where there is no IPv6.
    for address in fd00:ec2::254 fe80::a9fe:a9fe; do
        ip -6 rule add to "$address" uidrange "$jobs_uid-$jobs_uid" prohibit 2>/dev/null
    done
}

drone='' folder=''
trap finish EXIT
trap 'exit 143' HUP INT TERM
# The end was set by the daemon's clock, and this machine's may be slow.
[ "$ends_at" -le $(($(date +%s) + walltime)) ] || ends_at=$(($(date +%s) + walltime))
guard_reboot
[ "$hide_metadata" = false ] || hide_from_jobs
folder=$(mktemp -d) || fail "cannot make a temporary folder"
print_drone >"$folder/drone.sh" || fail "cannot write in $folder"
HOME=${HOME:-/root} OVERLAY_GRANTED_END=$ends_at OVERLAY_OWN_MACHINE=1 setsid /bin/sh "$folder/drone.sh" </dev/null &
drone=$!
# A shutdown from outside, as of a spot instance, signals only cloud-init while the network is still up.
while kill -0 "$drone" 2>/dev/null && kill -0 "$PPID" 2>/dev/null && ! is_due; do
    sleep 1
done
