# shellcheck shell=sh
# Runs the rest of the drone in cvmfsexec, in a container, or in both: a copy of the script goes on in there.
# It stands after the variables wraps, cvmfsexec, container and container_binds and the function print_self, and before
# launcher.sh, which calls run_wrapped and stop_wrapped.
#
# The copies share the scratch folder. cvmfsexec ignores signals, so the copy inside leaves when the file `stay` has gone.
# shellcheck disable=SC2154,SC2329,SC2034,SC2015,SC2016,SC2086

wrapped=''

# The script holds the token, so it goes through a pipe.
print_copy() {
    for variable in home began end lacking; do
        eval "assign outer_$variable \"\$$variable\""
    done
    assign outer_wraps "$1"
    echo "print_self() { cat <<'$end_of_self'"
    print_self
    printf '%s\n' "$end_of_self" '}' 'eval "$(print_self)"'
}

# It keeps its mounts, cache and logs in its own folder, so each drone needs a copy.
enter_cvmfsexec() {
    cp -RP "$cvmfsexec/." cvmfsexec || fail "cannot copy $cvmfsexec"
    ! is_root || chown -hR nobody cvmfsexec
    as_pilot "$home/cvmfsexec/cvmfsexec" $cvmfs -- "$@"
}

enter_container() {
    apptainer=${apptainer:-apptainer}
    find_apptainer || fail "drone.container needs Apptainer: $why"
    limited sh -c 'umask 077 && mkdir -p "$0" && [ -w "$0" ]' "$image_cache" || image_cache=$home/spool
    write_apptainer
    image=$( (as_pilot "$home/apptainer" locate "$container") 2>&1 </dev/null) || fail "${image#overlay: }"
    PATH=${apptainer%/*}:$PATH
    set -- "$image" "$@"
    for folder in "$home" "$image_cache" "$condor_dir" "$tarball_path" "$relay_library" "${apptainer%/*/*}" /cvmfs; do
        # The image has a system of its own.
        case $folder in /usr | /usr/local) ;; *) [ ! -e "$folder" ] || set -- -B "$folder" "$@" ;; esac
    done
    for bind in $container_binds; do
        set -- -B "$bind" "$@"
    done
    [ "$gpus" = 0 ] || set -- --nv "$@"
    [ -d "$image" ] || (as_pilot "$apptainer" -s exec "$image" true) </dev/null >/dev/null 2>&1 || set -- --unsquash "$@"
    APPTAINER_TMPDIR=$home/spool as_pilot "$apptainer" -s exec --pwd "$home" "$@"
}

run_wrapped() {
    [ -n "$outer_home" ] || : >stay
    ! is_root || chown -hR nobody .
    set -- $wraps
    wrap=$1
    say "going on in its $wrap"
    print_copy "${2:-}" | "enter_$wrap" /bin/sh -c 'eval "$(cat)"' &
    wrapped=$!
    while kill -0 "$wrapped" 2>/dev/null; do
        [ -z "$watchdog" ] || [ ! -e booted ] || stop_watchdog
        [ "$(now)" -lt $((end + exit_margin)) ] || { say "leaving: the walltime is up" && exit 0; }
        sleep 1 &
        wait "$!"
    done
    wait "$wrapped"
    status=$? wrapped=''
    [ -e entered ] || fail "its $wrap ended with status $status before the drone could start in it"
    exit "$status"
}

stop_wrapped() {
    rm -f "$home/stay"
    for _ in $(seq 25); do
        kill -0 "$wrapped" 2>/dev/null || return 0
        sleep 1
    done
    kill -s KILL "$wrapped" 2>/dev/null
}
