#!/bin/sh
# Stands in for PBS's commands, by the name that it is called by, and really runs the jobs. Its words and exit statuses
# follow a recording of OpenPBS 23.06, and for Torque its source. The state is in ../state, where these files steer it:
#   torque, down, full, no_history   exist or not
#   most_walltime                    what a shrink to fit is granted
# Jobs in the queue "closed" never start.
command=${0##*/} bin=${0%/*}
state=$bin/../state
server=pbs.lab.example.org
echo "$command" >>"$state/calls"

is() { [ -e "$state/$1" ]; }
die() { echo "$command: $2" >&2; exit "$1"; }
get() { cat "$job/$1" 2>/dev/null; }
put() { printf '%s\n' "$2" >"$job/$1.$$" && mv "$job/$1.$$" "$job/$1"; }
resource() { sed -n "s/^$1=//p" "$job/resources"; }

if is down && [ "$command" != pbsdsh ] && [ "$command" != mom ]; then
    echo "Connection refused" >&2
    die 162 "cannot connect to server pbs (errno=15010)"
fi

# Sets $job, or complains and sets $status.
find_job() {
    job=$state/${1%%.*}
    if [ ! -e "$job/state" ] || { is no_history && [ "$(get state)" = F ]; }; then
        echo "$command: Unknown Job Id $(! is torque || echo 'Error ')$1" >&2
        status=153
        return 1
    fi
}

# As qstat does: at 79 columns, anywhere.
show() {
    printf '    %s = %s\n' "$1" "$2" | awk '{ while (length > 79) { print substr($0, 1, 79); $0 = "\t" substr($0, 80) } print }'
}

show_job() {
    now=$(get state)
    echo "Job Id: ${job##*/}.$server"
    show Job_Name "$(get name)"
    if [ -e "$job/started" ]; then
        used=$(($(get ended || date +%s) - $(get started)))
        show resources_used.walltime "$(date -u -d "@$used" +%T)"
    fi
    if is torque; then
        show job_state "$(get shown || echo "$now" | tr F C)"
        [ ! -e "$job/exit" ] || show exit_status "$(get exit)"
    else
        show job_state "$(get shown || echo "$now")"
        show Resource_List.ncpus "$(resource select | awk -F '[:=]' '{ print $1 * $3 }')"
        [ "$now" != F ] || show substate "$(get deleted || { [ "$(get exit)" = 0 ] && echo 92; } || echo 93)"
        [ ! -e "$job/exit" ] || show Exit_status "$(get exit)"
    fi
    while IFS='=' read -r key value; do show "Resource_List.$key" "$value"; done <"$job/resources"
    [ ! -e "$job/account" ] || show Account_Name "$(get account)"
    [ ! -e "$job/comment" ] || show comment "$(get comment)"
    echo
}

status=0
case $command in
qsub)
    ! is full || die 38 "would exceed queue generic's per-user limit"
    number=1
    until mkdir "$state/$number" 2>/dev/null; do number=$((number + 1)); done
    job=$state/$number queue=workq
    printf '%s\n' "$@" >"$job/arguments"
    while getopts fc:N:S:r:m:j:o:l:q:A:P:p:W: flag; do
        case $flag in
        N) put name "$OPTARG" ;;
        A) put account "$OPTARG" ;;
        q) queue=$OPTARG ;;
        l) printf '%s\n' "$OPTARG" >>"$job/resources" ;;
        '?') die 2 "usage: qsub [-a date_time] [-A account_string]" ;;
        *) ;;
        esac
    done
    case $queue in workq | closed) ;; *) die 170 "Unknown queue" ;; esac
    ! is torque || [ -z "$(resource select)$(resource min_walltime)" ] || die 187 "Unknown resource type"
    [ -n "$(resource walltime)" ] ||
        echo "walltime=$(cat "$state/most_walltime" 2>/dev/null || resource max_walltime)" >>"$job/resources"
    (umask 077 && cat >"$job/script")
    put state Q
    [ "$queue" = closed ] || setsid "$bin/mom" "$number" </dev/null >/dev/null 2>&1 &
    echo "$number.$server"
    ;;
mom)
    job=$state/$1
    mkdir "$job/claimed" || exit
    cd "$HOME" || exit
    put started "$(date +%s)"
    setsid env -i HOME="$HOME" TMPDIR="${TMPDIR:-/tmp}" PATH="$bin:/usr/bin:/bin" PBS_JOBID="$1.$server" \
        /bin/sh "$job/script" &
    pid=$!
    until kill -s 0 -- "-$pid" 2>/dev/null || ! kill -0 "$pid"; do sleep 0.02; done
    put pid "$pid"
    put state R
    wait "$pid"
    put exit "$?"
    put ended "$(date +%s)"
    put state F
    ;;
pbsdsh)
    job=$state/${PBS_JOBID%%.*}
    [ "$1" = "$(is torque && echo -u || echo --)" ] || die 1 "one task for each node was not asked for"
    shift
    for _ in $(seq "$({ resource select; resource nodes; } | cut -d: -f1)"); do
        (cd / && exec env -i HOME="$HOME" TMPDIR="$TMPDIR" PATH=/usr/bin:/bin "$@" </dev/null >/dev/null 2>&1) &
    done
    wait
    ;;
qselect)
    for job in "$state"/[0-9]*; do
        # With the server's name cut short, as tables have it.
        case $(get state) in '' | F) ;; *) echo "${job##*/}.pbs" ;; esac
    done
    ;;
qstat)
    case $1 in
    -u)
        printf '\npbs:\nJob ID          Username Queue    Jobname    S\n--------------- -------- -------- ---------- -\n'
        for job in "$state"/[0-9]*; do
            case $(get state) in '' | F) continue ;; esac
            printf '%.14s* %-8.8s workq    %.9s* %s\n' "${job##*/}.$server" "$2" "$(get name)" "$(get state)"
        done
        exit
        ;;
    -Bf) printf 'Server: pbs\n    default_queue = workq\n\n'; exit ;;
    -Qf)
        case $2 in workq | closed) ;; *) die 170 "Unknown queue $2" ;; esac
        printf 'Queue: %s\n    resources_max.walltime = 48:00:00\n    resources_max.ncpus = 16\n    enabled = True\n\n' "$2"
        exit
        ;;
    esac
    history=''
    while getopts fx flag; do [ "$flag" != x ] || history=yes; done
    shift $((OPTIND - 1))
    if [ -n "$history" ]; then
        ! is torque || { echo "<Data></Data>"; exit; }
        ! is no_history || die 0 "PBS is not configured to maintain job history $1"
    fi
    for id; do
        find_job "$id" || continue
        if [ "$(get state)" = F ] && [ -z "$history" ] && ! is torque; then
            echo "qstat: $id Job has finished, use -x or -H to obtain historical job information" >&2
            status=35
        else
            show_job
        fi
    done
    ;;
qhold)
    for id; do
        if find_job "$id" && mkdir "$job/claimed" 2>/dev/null; then put state H; fi
    done
    ;;
qdel)
    for id; do
        find_job "$id" || continue
        if mkdir "$job/claimed" 2>/dev/null || [ "$(get state)" = H ]; then
            put deleted 91
            put state F
        elif [ "$(get state)" != F ]; then
            until [ -e "$job/pid" ]; do sleep 0.02; done
            put deleted 91
            kill -s TERM -- "-$(get pid)"
        elif is torque; then
            echo "qdel: Request invalid for state of job MSG=invalid state for job - COMPLETE $id" >&2
            status=170
        else
            echo "qdel: Job has finished $id" >&2
            status=35
        fi
    done
    ;;
esac
exit "$status"
