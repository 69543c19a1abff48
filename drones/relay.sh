# shellcheck shell=sh
# Sends HTCondor's connections through the site's SOCKS or HTTP proxy, by way of the library of proxychains-ng.
# It stands after the variables relay_kind, relay_host, relay_port and relay_library, and before launcher.sh,
# which calls find_relay and starts HTCondor's programs with $preload.
# shellcheck disable=SC2154,SC2329,SC2034,SC2015

find_relay_library() {
    [ -z "$relay_library" ] || { preload=$relay_library && return; }
    for folder in "$condor_dir/lib" "$condor_dir/lib64" /usr/lib64 /usr/lib/*-linux-gnu; do
        for preload in "$folder"/libproxychains4.so "$folder"/libproxychains.so.4 "$folder"/*/libproxychains4.so; do
            [ ! -r "$preload" ] || return 0
        done
    done
    fail "proxychains-ng is not on $(uname -n). Put libproxychains4.so in the tarball's lib/, or set drone.relay.library"
}

# HTCondor's daemons reach each other at these, 127.0.0.1 among them.
own_addresses() {
    sed -n '/|-- /{s/.*|-- //;h;}; /32 host LOCAL/{g;p;}' /proc/net/fib_trie | sort -u
}

find_relay() {
    find_relay_library
    # The loader splits LD_PRELOAD at spaces and colons, which the site's folder may hold.
    cp "$preload" relay.so && chmod 644 relay.so || fail "cannot read the relay's library $preload"
    preload=$home/relay.so
    case $relay_host in
        *[!0-9.]*) address=$(getent ahostsv4 "$relay_host" | sed 's/ .*//;q') ;;
        *) address=$relay_host ;;
    esac
    [ -n "$address" ] || fail "the relay $relay_host has no IPv4 address on $(uname -n). Correct drone.relay.url"
    # No proxy_dns: it hands out made-up addresses, and HTCondor would advertise them.
    {
        printf '%s\n' strict_chain quiet_mode 'tcp_connect_time_out 10000' 'tcp_read_time_out 15000'
        own_addresses | sed 's|.*|localnet &/255.255.255.255|'
        printf '%s\n' '[ProxyList]' "$relay_kind $address $relay_port"
    } >relay.conf && chmod 644 relay.conf || fail "cannot write in $home"
    export PROXYCHAINS_CONF_FILE="$home/relay.conf" PROXYCHAINS_QUIET_MODE=1
    # HTCondor runs rm, with this library too, to clear a job's folder. The loader only warns of one that it cannot use.
    complaint=$(env "LD_PRELOAD=$preload" rm -f none 2>&1) && [ -z "$complaint" ] ||
        fail "the relay's library does not suit $(uname -n). Build it for that system: $complaint"
    say "going through the relay $relay_host:$relay_port"
}
