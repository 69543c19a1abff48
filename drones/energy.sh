# shellcheck shell=sh
# Measures the drone's share of what the node's processors and memory draw, where their RAPL counters can be read.
# It stands before launcher.sh, which calls start_meter and stop_meter, and after the variable drone_cores.
# shellcheck disable=SC2154,SC2329

meter=''

# Packages and memory. The zones core and uncore are parts of a package, psys holds them all, and intel-rapl-mmio
# repeats one.
rapl_zones() {
    for zone in intel-rapl:*; do
        read -r label <"$zone/name" && read -r _ <"$zone/energy_uj" || continue
        case $label in package-* | dram) echo "$zone" ;; esac
    done
}

# Sets $counters, and adds to $drawn_uj what each has gained since the last call.
read_counters() {
    # shellcheck disable=SC2086
    set -- $counters
    counters=''
    for zone in $zones; do
        read -r count <"$zone/energy_uj" && read -r range <"$zone/max_energy_range_uj" || exit
        case $count:$range in *[!0-9:]* | :* | *:) exit ;; esac
        gain=$((count - ${1:-$count}))
        drawn_uj=$((drawn_uj + (gain < 0 ? gain + range : gain))) counters="$counters $count"
        [ $# = 0 ] || shift
    done
}

run_meter() {
    # A batch system signals every process, and this one must outlast the drone's shutdown.
    trap '' HUP INT QUIT TERM
    stopping='' counters='' drawn_uj=0 since=$(date +%s)
    trap 'stopping=yes' USR1
    cd "${OVERLAY_SYSFS:-/sys}/class/powercap" && zones=$(rapl_zones) && [ -n "$zones" ] || exit
    read_counters
    while [ -z "$stopping" ] && kill -0 "$$"; do
        # The smallest counters hold 65 kJ, which a large package draws in two minutes.
        sleep "${OVERLAY_METER_EVERY:-10}" >/dev/null &
        [ -n "$stopping" ] || wait "$!"
        [ -z "$stopping" ] || kill -s KILL "$!"
        read_counters
    done
    # Only a processor that is online has a topology.
    set -- "${OVERLAY_SYSFS:-/sys}"/devices/system/cpu/cpu[0-9]*/topology
    [ -e "$1" ] || exit
    held=${SLURM_CPUS_ON_NODE:-$drone_cores}
    echo "drone: RAPL measured $((drawn_uj * (held < $# ? held : $#) / $# / 1000000)) J in $(($(date +%s) - since))s"
}

start_meter() {
    run_meter </dev/null 2>/dev/null &
    meter=$!
}

stop_meter() {
    [ -z "$meter" ] || { kill -s USR1 "$meter" && wait "$meter"; } 2>/dev/null
}
