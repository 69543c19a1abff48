# shellcheck shell=sh
# Finds out what its site calls this node, and leaves one that is sick. It stands after the variables sick_nodes and
# doubted_nodes and the function print_brake, and before launcher.sh, which calls meet_node and write_brake.
# shellcheck disable=SC2154,SC2329

meet_node() {
    host=${OVERLAY_NODE_NAME:-$(sed -n 's/^Machine = "\(.*\)"$/\1/p' "${_CONDOR_MACHINE_AD:-/dev/null}" 2>/dev/null)}
    host=${host:-${SLURMD_NODENAME:-$(uname -n)}}
    # A cloud gives a host name to one machine after another.
    case ${OVERLAY_OWN_MACHINE:+?}$host in *[!A-Za-z0-9_.-]*) host=$name ;; esac
    export OVERLAY_NODE_NAME="$host"
    say "its node is $host"
    case " $sick_nodes " in *" $host "*) say "leaving: its node is sick" && exit 0 ;; esac
    case " $doubted_nodes " in *" $host "*) export OVERLAY_ON_TRIAL=1 ;; esac
}

write_brake() {
    print_brake >brake.sh && chmod 644 brake.sh
}
