# shellcheck shell=sh
# Keeps a sick node from eating the queue before the daemon has looked. The startd runs it, and puts what it prints into
# the slots' ads at once.
#
# After three jobs in a row have failed within a minute, their owners are barred, and other jobs are on trial: they start
# one at a time until one does well. With three owners barred, none starts. After a pause, which the daemon may prolong,
# the barred get a trial too. Once a later job has done well, or after the third pause, the fault is taken to be theirs:
# they are excused, and their failures do not count for an hour, unless the daemon suspects the node.
# shellcheck disable=SC2086,SC2015

drone=$1 pause=$2 startd=$3
# HTCondor splits a path at its blanks.
shift 3 && release=$*
clock=0 streak=0 since=0 last=0 owners='' barred='' tried='' pauses=0 until=0 running='' survived=0 proof=20
excused='' excused_until=0 to_ask='' failures='' shown=true shown_failures='' shown_stage=: untold=''
WHO='ifThenElse(regexp("^[A-Za-z0-9_.@-]+$", TARGET.AcctGroupUser ?: TARGET.Owner) =?= true,'
WHO="$WHO TARGET.AcctGroupUser ?: TARGET.Owner, \"-\")"

has() { case "$1 " in *" $2 "*) ;; *) return 1 ;; esac }

count_jobs() {
    set -- execute/dir_*
    [ -e "$1" ] && jobs=$# || jobs=0
    [ "$running" != -1 ] && [ "$jobs" -ge "$running" ] || running=$jobs
}

# Each change may send all the slots' ads to the collector, so failures alone wait for a tick.
publish() {
    news=${1:+$failures}
    admits=true
    [ -z "$running" ] || admits="(MY.NumDynamicSlots > $running) =!= true"
    [ -z "$barred" ] || admits="$admits && !stringListMember($WHO, \"$barred\")"
    set -- $barred
    [ $# -lt 3 ] || admits=false
    [ "$admits" != "$shown" ] || [ "${news:-$shown_failures}" != "$shown_failures" ] || return 0
    shown=$admits shown_failures=$failures
    printf '%s\n' "OverlayAdmits = $admits" "OverlayFailures = \"$failures\"" - || exit
    # A reconfiguration is dear. None is spent on a falling count, which the startd enforces, or just before a count.
    case $running in '' | -1) stage=$running:$barred ;; *) stage=counted:$barred ;; esac
    [ "$stage" = "$shown_stage" ] || [ "$running" = -1 ] || untold=yes
    shown_stage=$stage
}

# From HTCondor 23.7 until 24.0.18, 25.0.8 and 25.7.2, a startd sends no slot's ad for what a cron job prints, so an
# idle drone would look braked until its next periodic update. A reconfiguration sends them all. It comes at the next
# tick, by when the startd has read the change.
tell_collector() {
    [ -z "$untold" ] || kill -s HUP "$startd"
    untold=''
}

failed() {
    set -- $failures "$job,$owner,$start"
    [ $# -le 16 ] || shift
    failures=$*
    ! has "$excused" "$owner" || { to_ask=yes && return; }
    [ "$streak" != 0 ] || since=$start owners=''
    [ "$start" -le "$last" ] || last=$start
    streak=$((streak + 1))
    has "$owners" "$owner" || owners="$owners $owner"
    [ "$streak" -ge 3 ] || return 0
    for each in $owners; do
        has "$barred" "$each" || barred="$barred $each"
        has "$tried" "$each" || tried="$tried $each"
    done
    # The jobs that run on are counted at the next tick, when this one's folder has gone.
    owners='' until=$((clock + pause)) running=-1 survived=0 proof=$((20 + (end > start ? end - start : 0)))
}

release_brake() { streak=0 running='' barred=''; }

excuse() {
    for each in $tried; do
        has "$excused" "$each" || excused="$excused $each"
    done
    excused_until=$((clock + 3600)) tried='' pauses=0
}

did_well() {
    [ "$start" -ge "$since" ] || return 0
    release_brake
    # One that started among the failures may have been the last before the node fell sick.
    [ -z "$tried" ] || [ "$start" -le "$last" ] || excuse
}

is_held() {
    [ -n "$(timeout 10 "$release/bin/condor_status" -subsystem OverlayOrder -af Name \
        -constraint "Name == \"$drone\" && OverlayHoldBrake =?= true" 2>/dev/null </dev/null)" ]
}

tick() {
    tell_collector
    clock=$((clock + 2))
    if [ -n "$running" ]; then
        count_jobs
        [ "$jobs" -gt "$running" ] && survived=$((survived + 2)) || survived=0
        [ "$survived" -lt "$proof" ] || streak=0 running=''
    fi
    # The launcher must not take the pause, or the wait for a trial, for a lack of work.
    [ -z "$barred$running" ] || [ "$until" = 0 ] || [ "$clock" -ge $((until + pause)) ] || touch execute
    if [ -n "$barred" ] && [ "$clock" -ge "$until" ] && [ $(((clock - until) % 10)) -lt 2 ] && ! is_held; then
        pauses=$((pauses + 1)) barred='' until=$clock
        [ "$pauses" -lt 3 ] || { release_brake && excuse; }
    fi
    [ "$clock" -lt "$excused_until" ] || excused=''
    if [ -n "$to_ask" ] && [ $((clock % 10)) = 0 ]; then
        to_ask=''
        ! is_held || excused=''
    fi
}

ended() {
    case $owner in '' | *[!A-Za-z0-9_.@-]*) owner=- ;; esac
    case $start$end$took in *[!0-9]*) return ;; esac
    if [ "${took:-$((end - start))}" -ge 60 ] || [ "$signalled$code" = false0 ]; then
        did_well
    else
        # With one of these signals, it was removed or evicted.
        case $signalled$signal in true3 | true9 | true15) ;; *) failed ;; esac
    fi
}

forget() { user='' owner='' start=0 end=0 took='' code='' signal='' signalled=false; }
forget
# The daemon has its doubts about this node.
[ -z "${OVERLAY_ON_TRIAL:-}" ] || { streak=3 running=0 pauses=-1 && publish; }
: >>log/history
{
    tail -n 0 -F log/history 2>/dev/null | grep --line-buffered -aE \
        '^(\*\*\* |(AcctGroupUser|Owner|JobCurrentStartDate|CompletionDate|JobDuration|Exit(Code|Signal|BySignal)) = )' &
    while sleep 2 && echo tick; do :; done
} | while read -r key _ value rest; do
    case $key in
        AcctGroupUser) user=${value#\"}$rest && user=${user%\"} ;;
        Owner) owner=${value#\"}$rest && owner=${owner%\"} ;;
        JobCurrentStartDate) start=$value ;;
        CompletionDate) end=$value ;;
        JobDuration) took=${value%%.*} ;;
        ExitCode) code=$value ;;
        ExitSignal) signal=$value ;;
        ExitBySignal) signalled=$value ;;
        tick) tick && publish failures ;;
        *)
            cluster=${rest#*ClusterId = } proc=${rest#*ProcId = } owner=${user:-$owner}
            job=${cluster%% *}.${proc%% *}
            ended
            publish
            forget
            ;;
    esac
done
