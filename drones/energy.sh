# shellcheck shell=sh
# Measures the drone's share of what the node's processors and memory draw, where their RAPL counters can be read.
# It stands after the variable drone_cores and before launcher.sh, which calls start_meter and stop_meter.
# shellcheck disable=SC2154,SC2329,SC2015

meter=''

# Packages and memory. The zones core and uncore are parts of a package, psys holds them all, and intel-rapl-mmio
# repeats one.
rapl_zones() {
    cd "${OVERLAY_SYSFS:-/sys}/class/powercap" || return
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
    for zone in $meter_zones; do
        read -r count <"$zone/energy_uj" && read -r range <"$zone/max_energy_range_uj" || return
        case $count:$range in *[!0-9:]* | :* | *:) return 1 ;; esac
        gain=$((count - ${1:-$count}))
        drawn_uj=$((drawn_uj + (gain < 0 ? gain + range : gain))) counters="$counters $count"
        [ $# = 0 ] || shift
    done
}

# It never ends before it is told to, or stop_meter might signal a process that has inherited its id.
run_meter() {
    # A batch system signals every process, and this one must outlast the drone's shutdown.
    trap '' HUP INT QUIT TERM
    stopping='' spoilt='' counters='' drawn_uj=0
    trap 'stopping=yes' USR1
    cd "${OVERLAY_SYSFS:-/sys}/class/powercap" && read_counters || spoilt=yes
    while [ -z "$stopping" ] && kill -0 "$$"; do
        # The smallest counters hold 65 kJ, which a large package draws in two minutes.
        sleep 10 >/dev/null &
        [ -n "$stopping" ] || wait "$!"
        [ -z "$stopping" ] || kill -s KILL "$!"
        read_counters || spoilt=yes
    done
    # Only a processor that is online has a topology.
    set -- ../../devices/system/cpu/cpu[0-9]*/topology
    held=$drone_cores part=''
    [ "${nodes:-1}" = 1 ] || part=" on 1 of $nodes nodes"
    [ -z "${SLURM_JOB_ID:-}" ] || held=${SLURM_CPUS_ON_NODE:-$held}
    if [ -z "$spoilt" ] && [ -e "$1" ]; then
        echo "drone: RAPL measured $((drawn_uj * (held < $# ? held : $#) / $# / 1000000)) J$part"
    fi
}

start_meter() {
    meter_zones=$(rapl_zones 2>/dev/null)
    [ -n "$meter_zones" ] || return 0
    run_meter </dev/null 2>/dev/null &
    meter=$!
}

stop_meter() {
    [ -z "$meter" ] || { kill -s USR1 "$meter" && wait "$meter"; } 2>/dev/null
}
