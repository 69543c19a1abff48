# shellcheck shell=sh
# Runs a site's own start-up command in place of overlay's HTCondor.
# It stands after the variable own_command and the function mark_condor, and before launcher.sh, which calls run_command.
# shellcheck disable=SC2154,SC2329,SC2034,SC2015,SC2016

command_group=''

# In a process group of its own: the command may be a script that passes no signal on.
run_command() {
    mark_condor
    export _CONDOR_OverlayEndsAt="$end" _CONDOR_STARTD_NOCLAIM_SHUTDOWN="$idle_exit"
    setsid /bin/sh -c 'eval "$(cat)"' <<END &
$own_command
END
    command_group=$!
    say "the site's own command has started"
    while kill -0 "$command_group" 2>/dev/null; do
        leave_if_recalled
        [ "$(now)" -lt "$end" ] || { say "leaving: the walltime is up" && exit 0; }
        sleep 1 &
        wait "$!"
    done
    wait "$command_group" && exit 0
    ended=$? hint=''
    # sbatch runs a script without that mode, so one that has worked for years may lack it.
    [ "$ended" != 126 ] || hint='. Is its script executable?'
    fail "drone.command ended with status $ended$hint"
}

stop_command() {
    [ -n "$command_group" ] && kill -s TERM -- "-$command_group" 2>/dev/null || return 0
    for _ in 1 2 3 4 5; do
        sleep 1
        kill -s 0 -- "-$command_group" 2>/dev/null || return 0
    done
    kill -s KILL -- "-$command_group" 2>/dev/null
}
