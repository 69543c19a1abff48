# shellcheck shell=sh
# Checks what the worker really has, before HTCondor advertises it: scratch space, CVMFS, GPUs and Apptainer.
# It stands before launcher.sh, which calls check_scratch, check_software and print_software, and after these:
#   variables  check_timeout, disk_mb, cvmfs, gpus, apptainer, image_cache, image_refresh, binds
#   functions  print_apptainer (apptainer.sh), find_gpus (gpus.sh)
# shellcheck disable=SC2154,SC2329,SC2034,SC2015,SC2016,SC2086,SC2046,SC2094

lacking='' findings='' unsquash='' mounted=''

has() { findings="$findings$1
"; }

lacks() {
    say "lacks $*"
    lacking="${lacking:+$lacking; }$(printf %s "$*" | tr -c 'A-Za-z0-9/:.,_=+-' ' ' | cut -c -300)"
}

assign() { printf "%s='%s'\n" "$1" "$(printf %s "$2" | sed "s/'/'\\\\''/g")"; }

# Sets $said and $why, and returns the command's status. A process in a hung mount outlives even SIGKILL, so
# nothing waits for the command itself, only for its words.
limited() {
    said=$({
        { cd / && (as_pilot timeout -s KILL $((check_timeout + 1)) "$@"); echo "=$?"; } </dev/null 2>&1 &
    } | timeout "$check_timeout" cat) || { why="no answer in ${check_timeout}s" && return 124; }
    code=${said##*=} said=${said%=*}
    case $code in '' | *[!0-9]*) code=1 ;; esac
    why=$(printf %s "$said" | sed 's/[[:cntrl:]]\[[0-9;]*m//g; /^$/d' | tail -n 1)
    why=${why:-status $code}
    return "$code"
}

check_scratch() {
    limited df -Pk "$1"
    case $? in
        124) fail "the scratch space $1 gives $why" ;;
        0) set -- $why ;;
        *) return 0 ;;
    esac
    case ${4:-} in '' | *[!0-9]*) return 0 ;; esac
    [ $(($4 / 1024)) -ge "$disk_mb" ] || lacks "scratch space: $(($4 / 1024)) of $disk_mb MiB are free"
}

# Side by side, so that all hung mounts together cost one time limit.
check_cvmfs() {
    checks='' all=true
    for repository in $cvmfs; do
        {
            limited ls -A "/cvmfs/$repository/" && why='it is empty' && [ -n "$said" ] ||
                echo "$why" >"no-$repository"
        } &
        checks="$checks $!"
    done
    wait $checks
    for repository in $cvmfs; do
        if [ -e "no-$repository" ]; then
            lacks "/cvmfs/$repository: $(cat "no-$repository")"
            works=false all=false
        else
            works=true mounted=${mounted:+$mounted,}$repository
        fi
        has "OVERLAY_HAS_CVMFS_$(echo "$repository" | tr .- __) = $works"
    done
    has "OVERLAY_HAS_CVMFS = $all"
}

find_apptainer() {
    why="$apptainer is not on $(uname -n)"
    [ "$apptainer" != apptainer ] || apptainer=$(command -v apptainer || command -v singularity) || return
    limited "$apptainer" --version
}

write_apptainer() {
    {
        echo '#!/bin/sh'
        assign PATH "${apptainer%/*}:$PATH:/usr/sbin:/sbin"
        assign LD_LIBRARY_PATH "${LD_LIBRARY_PATH:-}"
        for variable in apptainer image_cache image_refresh binds unsquash end; do
            eval "assign $variable \"\$$variable\""
        done
        assign home "$(pwd -P)"
        print_apptainer
    } >apptainer && export -p >environment && chmod 755 apptainer && chmod 644 environment ||
        fail "cannot write in $home"
}

runs_image() {
    limited "$home/apptainer" -s exec -C "/overlay-image/$1" /exit_37
    [ $? = 37 ]
}

# With HTCondor's own image, whose one program ends with status 37.
check_apptainer() {
    find_apptainer || return
    [ -z "$mounted" ] || binds="$binds /cvmfs"
    if ! limited sh -c 'umask 077 && mkdir -p "$0" && [ -w "$0" ]' "$image_cache"; then
        say "keeps images to itself, as it cannot write in $image_cache: $why"
        image_cache=$home/spool
    fi
    write_apptainer
    runs_image "$libexec/singularity_test_sandbox" || return
    has 'SINGULARITY = $(LOCAL_DIR)/apptainer'
    has 'OVERLAY_HAS_APPTAINER = true'
    sif=$home/spool/test.sif pulls=true
    if ! limited "$home/apptainer" -s build "$sif" "$libexec/singularity_test_sandbox"; then
        lacks "a way to build docker:// images: $why"
        sif=$libexec/exit_37.sif pulls=false
    fi
    # Without FUSE, an image must be unpacked for each job.
    if runs_image "$sif" || { unsquash=--unsquash && write_apptainer && runs_image "$sif"; }; then
        has 'OVERLAY_HAS_SIF = true'
        has "OVERLAY_HAS_PULL = $pulls"
    else
        lacks "a way to run SIF images: $why"
    fi
}

check_software() {
    # The checks run as the jobs will.
    ! is_root || { : >config && lend_folders; } || fail "cannot give the account nobody its folders in $home"
    [ -z "$cvmfs" ] || check_cvmfs
    [ "$gpus" = 0 ] || find_gpus || lacks "GPUs: $why"
    [ -z "$apptainer" ] || { has 'SINGULARITY =' && check_apptainer; } || lacks "Apptainer: $why"
}

print_software() {
    printf '%s\n' "OVERLAY_CVMFS = $mounted" "OVERLAY_LACKS = $lacking" "$findings"
}
