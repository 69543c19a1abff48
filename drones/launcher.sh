# shellcheck shell=sh
# Runs one HTCondor startd on a worker until it is idle, drained or out of time. Needs no privilege and no daemon.
#
# Overlay puts these before it:
#   variables  name, nodes, walltime, exit_margin, idle_exit, ask_every, boot_timeout,
#              condor_dir, tarball_url, tarball_path, tarball_sha256, scratch_dir, token_ends_at (each may be empty)
#   functions  set_up (the site's own lines), print_token, print_config
#   files      energy.sh, orders.sh, sick.sh
#              software.sh, and those of relay.sh, command.sh, wrap.sh, gpus.sh and data.sh that it needs
# An argument, if given, is where to leave a link to the scratch folder, for whoever cleans up after a SIGKILL.
# shellcheck disable=SC2154,SC2329,SC2015,SC2034

say() { printf 'drone: %s\n' "$*"; }
fail() { say "failed: $*"; exit 1; }
now() { date +%s; }
is_root() { [ "$(id -u)" = 0 ]; }

finish() {
    status=$?
    set +x
    trap '' EXIT HUP INT QUIT TERM
    stop_watchdog
    [ -z "${wrapped:-}" ] || stop_wrapped
    if [ -n "$master" ]; then
        # A fast shutdown still tells the schedd, which puts any job back into the queue at once.
        kill -s QUIT "$master" 2>/dev/null
        wait "$master"
    fi
    [ -z "$own_command" ] || stop_command
    # `timeout` heeds the signals that we ignore, and the site may cancel the drone just now.
    [ -z "$advertised" ] || withdraw_ads || [ $? -le 128 ] || withdraw_ads
    [ -z "$outer_home" ] || exit "$status"
    cd /
    if [ -n "$home" ]; then
        is_root || chmod -R u+rwX "$home" 2>/dev/null
        rm -rf "$home"
    fi
    stop_meter
    say "exit $status"
    exit "$status"
}

# A batch system signals every process. That kills condor_procd, and the startd may then die with its ads in place.
withdraw_ads() {
    printf '%s\n' 'MyType = "Query"' 'TargetType = "Machine"' "Requirements = $own_slots" |
        (PATH=$condor_dir/sbin:$condor_dir/bin:$PATH \
            as_pilot timeout 10 env ${preload:+"LD_PRELOAD=$preload"} condor_advertise INVALIDATE_STARTD_ADS) \
            >/dev/null 2>&1
}

# The site may have granted less than we asked for. Slurm may raise the limit just after it has set the environment.
find_end() {
    end=$((began + walltime)) granted=''
    [ -z "${SLURM_JOB_ID:-}" ] ||
        granted=$(SLURM_TIME_FORMAT=%s timeout 10 squeue --noheader --jobs="$SLURM_JOB_ID" --format=%e 2>/dev/null)
    case $granted in '' | *[!0-9]*) granted=${SLURM_JOB_END_TIME:-${OVERLAY_GRANTED_END:-}} ;; esac
    case $granted in
        '' | *[!0-9]*) ;;
        *) [ "$granted" -ge "$end" ] || end=$granted ;;
    esac
    # It has waited longer in the queue than its token allows for, and the daemon has not cancelled it in time.
    if [ "${token_ends_at:-$end}" -lt "$end" ]; then
        end=$token_ends_at
        [ $((2 * (end - began))) -ge "$walltime" ] || { say "leaving: too little is left of its token" && exit 0; }
    fi
    end=$((end - exit_margin))
}

# A set-up line or a download can hang, and a shell runs no trap until its command has ended.
watch_boot() {
    while kill -0 "$$" 2>/dev/null; do
        if [ "$(now)" -ge $((began + boot_timeout)) ]; then
            say "failed: set-up took longer than the boot_timeout of ${boot_timeout}s"
            kill -s TERM -- "-$$" 2>/dev/null || kill -s TERM "$$"
            return
        fi
        sleep 1
    done
}

stop_watchdog() {
    [ -z "$watchdog" ] || kill "$watchdog" 2>/dev/null
    watchdog=''
}

leave_if_recalled() { [ -z "$outer_home" ] || [ -e "$home/stay" ] || exit 143; }

# The line itself stays out of the log: it may hold a secret.
run_setup() {
    eval "$2" </dev/null || fail "set-up line $1 ended with status $?"
    set +eux
}

make_home() {
    parent=${scratch_dir:-${TMPDIR:-/tmp}}
    check_scratch "$parent"
    home=$(mktemp -d "$parent/drone.XXXXXX") || fail "cannot make a scratch folder in $parent"
    home=$(cd "$home" && pwd)
    [ -z "$scratch_link" ] || ln -s "$home" "$scratch_link"
    cd "$home" && mkdir log spool execute tokens || fail "cannot write in $home"
    (umask 077 && print_token >tokens/drone) || fail "cannot write in $home"
}

fetch_condor() {
    origin=${tarball_path:-$tarball_url}
    if [ -n "$tarball_path" ]; then
        cp "$tarball_path" condor.tar || fail "cannot read $origin. Do the workers share work_dir with the login node?"
    elif command -v curl >/dev/null; then
        curl --fail --silent --show-error --location --retry 2 --output condor.tar "$tarball_url"
    else
        wget --no-verbose --tries=3 --output-document=condor.tar "$tarball_url"
    fi || fail "cannot download $tarball_url"
    sum=$(sha256sum <condor.tar)
    [ "${sum%% *}" = "$tarball_sha256" ] || fail "$origin has the checksum ${sum%% *}, not $tarball_sha256"
    mkdir condor && tar -xf condor.tar -C condor || fail "cannot unpack $origin"
    rm condor.tar
    for found in "$home"/condor "$home"/condor/* "$home"/condor/*/*; do
        [ ! -x "$found/sbin/condor_master" ] || { condor_dir=$found && return; }
    done
    fail "$origin holds no sbin/condor_master"
}

find_condor() {
    if [ -n "$tarball_path$tarball_url" ]; then
        fetch_condor
    elif [ -z "$condor_dir" ]; then
        # An ordinary account's PATH often has HTCondor's tools but not its daemons.
        found=$(command -v condor_master || command -v condor_status) ||
            fail "HTCondor is not on the worker's PATH. Set drone.condor_dir or drone.condor_tarball"
        found=$(readlink -f "$found")
        condor_dir=${found%/*/*}
    fi
    [ -x "$condor_dir/sbin/condor_master" ] || fail "$condor_dir/sbin/condor_master is missing on $(uname -n)"
    libexec=$condor_dir/libexec
    [ ! -d "$libexec/condor" ] || libexec=$libexec/condor
}

# Anyone who can submit a job would otherwise be root here.
as_pilot() {
    if is_root; then
        exec setpriv --reuid=nobody --regid="$(id -g nobody)" --clear-groups "$@"
    fi
    exec "$@"
}

# Root goes on writing in $home, where a job must therefore be unable to plant a link.
lend_folders() {
    chown -hR "0:$(id -g nobody)" . && chmod 750 . && chmod 640 config &&
        { [ ! -d condor ] || chmod -R g+rX,go-w condor; } && chown -R nobody log spool execute tokens
}

whole_config() {
    printf '%s\n' "RELEASE_DIR = $condor_dir" "LIBEXEC = $libexec" "LOCAL_DIR = $home" "OVERLAY_ENDS_AT = $end"
    echo "OVERLAY_LONGEST_IDLE = $((boot_timeout + idle_exit + patience))"
    printf '%s\n' "OVERLAY_NODE = $node" "OVERLAY_NODE_IS_IDLE = $node_is_idle"
    print_order
    print_software
    [ -z "$xrdcp" ] || echo "OVERLAY_HAS_XROOTD = $has_xrootd"
    print_config
}

# The copy keeps the file's owner and mode. If the disk is full, the next round tries again.
reconfigure() {
    wanted="$draining $routed_only $screening $unsteered $gap $gap_since $patience $node_is_idle"
    [ "$wanted" != "$configured" ] && cp -p config config.new && whole_config >config.new && mv config.new config ||
        return 0
    configured=$wanted
    [ -z "$master" ] || kill -s HUP "$master"
}

start_condor() {
    whole_config >config && write_brake || fail "cannot write in $home"
    ! is_root || lend_folders || fail "cannot give the account nobody its folders in $home"
    export CONDOR_CONFIG="$home/config"
    fetch_order
    reconfigure
    (as_pilot env ${preload:+"LD_PRELOAD=$preload"} "$condor_dir/sbin/condor_master" -f) </dev/null &
    master=$! advertised=yes
}

ask_pool() {
    tool=$1
    shift
    (as_pilot timeout 10 env ${preload:+"LD_PRELOAD=$preload"} "$condor_dir/bin/$tool" "$@") </dev/null
}

read_log() { (as_pilot cat "log/$1") 2>/dev/null; }

fail_with_logs() {
    for log in MasterLog StartLog; do
        read_log "$log" | grep -v '^[^ ]* [^ ]* \*\*' | tail -n 8 | sed "s/^/$log: /"
    done
    fail "$@"
}

join_pool() {
    # A collector that is away is worth waiting for; one that has refused our token twice is not.
    refused='Failed to authenticate|AUTHENTICATE:1003|DENIED|requesting a token'
    pause=1
    until [ -n "$(ask_pool condor_status -constraint "$own_slots" -af Name 2>status)" ]; do
        kill -0 "$master" 2>/dev/null || fail_with_logs "HTCondor stopped before it joined the pool"
        waited=$(($(now) - began))
        if [ "$waited" -ge 10 ] && [ "$(read_log StartLog | cat - status | grep -Ec "$refused")" -ge 2 ]; then
            fail_with_logs "the collector refuses the drone. Check drone.token_file or signing_key, and its rights"
        fi
        if [ "$waited" -ge "$boot_timeout" ] || [ "$(now)" -ge "$end" ]; then
            fail_with_logs "it could not join the pool in ${waited}s. Can the worker reach the collector${preload:+ by its relay}?"
        fi
        [ "$waited" -lt 20 ] || pause=5
        sleep "$pause"
    done
    say "joined the pool after $(($(now) - began))s"
}

# A job has a folder in execute/, and one that came and went between two looks has changed that folder's time.
# A slot that is claimed but runs nothing therefore counts as idle.
is_busy() {
    set -- execute/dir_*
    [ -e "$1" ] && return
    # shellcheck disable=SC3013
    [ execute -nt looked ] && : >looked
}

# The nodes of one drone leave together, since the site frees none before the last. Each says in its ad that it is ready.
all_nodes_are_idle() {
    [ "$nodes" -gt 1 ] || return 0
    node_is_idle=true
    [ $((time - compared_at)) -ge "$poll" ] || return
    compared_at=$time
    others="OverlayDrone == \"$name\" && OverlayNode != \"$node\" && PartitionableSlot && !OverlayNodeIsIdle"
    [ -z "$(ask_pool condor_status -constraint "$others" -af Name 2>/dev/null)" ]
}

serve() {
    busy_at=$(now) leaving=''
    : >looked
    while kill -0 "$master" 2>/dev/null; do
        leave_if_recalled
        time=$(now)
        if [ "$time" -ge "$end" ]; then
            say "leaving: the walltime is up"
            exit 0
        fi
        ! is_busy || busy_at=$time node_is_idle=false
        if [ -z "$leaving" ] && [ "$busy_at" -lt "$time" ]; then
            [ $((time - busy_at)) -lt "$idle_exit" ] || ! may_leave_idle || ! all_nodes_are_idle ||
                leaving="idle for ${idle_exit}s"
            [ "$draining" = false ] || leaving=drained
            # Gracefully, so that a job which starts in this very second still runs to its end.
            [ -z "$leaving" ] || { say "leaving: $leaving" && kill -s TERM "$master"; }
        fi
        if [ -z "$leaving" ]; then
            follow_orders
            reconfigure
        fi
        sleep 1 &
        wait "$!"
    done
    master=''
    [ -n "$leaving" ] || fail_with_logs "HTCondor stopped by itself"
}

home='' master='' preload='' watchdog='' advertised='' configured='' scratch_link=${1:-} began=$(now)
node=$(uname -n)-$$ node_is_idle=false compared_at=0 own_slots="OverlayDrone =?= \"$name\""
[ "$nodes" = 1 ] || own_slots="$own_slots && OverlayNode =?= \"$node\""
trap finish EXIT
trap 'say "leaving: stopped by a signal"; exit 143' HUP INT QUIT TERM
if [ -z "${outer_home:=}" ]; then
    say "$name started on $(uname -n) as process $$"
    meet_node
    for inherited in $(env | sed -n 's/^\(_[Cc][Oo][Nn][Dd][Oo][Rr]_[A-Za-z0-9_]*\)=.*/\1/p'); do
        unset "$inherited"
    done
    unset CONDOR_INHERIT CONDOR_PRIVATE_INHERIT NOTIFY_SOCKET
    watch_boot &
    watchdog=$!
    find_end
    set_up
    start_meter
    [ -n "$own_command" ] && [ -z "$wraps" ] || make_home
else
    home=$outer_home began=$outer_began end=$outer_end lacking=$outer_lacking wraps=$outer_wraps
    cd "$home" && : >entered || fail "cannot write in $home"
fi
[ -z "$wraps" ] || run_wrapped
[ -n "$own_command" ] || { find_condor; [ -z "$relay_host" ] || find_relay; check_software; }
[ -z "$xrdcp" ] || install_plugin
[ -z "$outer_home" ] || : >booted
stop_watchdog
[ -z "$own_command" ] || run_command
start_condor
join_pool
serve
exit 0
