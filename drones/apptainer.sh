# shellcheck shell=sh
# What HTCondor runs in place of Apptainer. It takes images from the site's cache, and keeps the drone out of sight.
#
# software.sh puts these before it: PATH, LD_LIBRARY_PATH, apptainer, image_cache, image_refresh, binds, unsquash,
# end and home. With `locate IMAGE`, it only prints the image's path.
# shellcheck disable=SC2154,SC2015,SC2016

# As Apptainer does.
refuse() { printf 'overlay: %s\n' "$*" >&2; exit 255; }

# A version is named by the time of its pull, and never changed: jobs on other nodes may be reading it.
is_cached() {
    file='' pulled_at=0
    for version in "$image_cache/$key"-*.sif "$home/spool/$key"-*.sif; do
        at=${version##*-} && at=${at%.sif}
        [ ! -s "$version" ] || [ "$at" -le "$pulled_at" ] || file=$version pulled_at=$at
    done
    [ -n "$file" ] || return
    case $image in *@sha256:*) ;; *) [ $(($(date +%s) - pulled_at)) -lt "$image_refresh" ] ;; esac
}

# In the drone's environment and folder. A job's proxy, certificates or credentials must not decide what others run.
pull() {
    work=$(mktemp -d "$home/spool/pull.XXXXXX") || refuse "cannot write in $home/spool"
    while [ -d "$work" ] && kill -0 "$$" && touch -c "$lock"; do sleep 2; done >/dev/null 2>&1 &
    if said=$(env -i /bin/sh -c '. "$0/environment"; cd "$1" && PATH=$2 APPTAINER_TMPDIR=$1 APPTAINER_CACHEDIR=$1 \
        SINGULARITY_TMPDIR=$1 SINGULARITY_CACHEDIR=$1 exec timeout --foreground 1200 "$3" -s pull image.sif "$4"' \
        "$home" "$work" "$PATH" "$apptainer" "$image" 2>&1 </dev/null); then
        version=$key-$(date +%s).sif part=$image_cache/$key-${work##*.}.part
        chmod 444 "$work/image.sif"
        # A file's time is the end of the last drone that has used it.
        find "$image_cache/" -maxdepth 1 -type f \( -name "$key-*" -mmin +60 -o -name 'overlay-*' -mtime +30 \) -delete
        { cp "$work/image.sif" "$part" && mv -f "$part" "$image_cache/$version"; } ||
            { rm -f "$part"; mv "$work/image.sif" "$home/spool/$version"; }
    fi 2>/dev/null
    chmod -R u+rwX "$work"
    rm -rf "$work"
    # An old version is better than none.
    is_cached || [ -n "$file" ] || refuse "cannot pull $image: $(echo "${said:-no answer in 20 minutes}" | tail -n 1)"
}

# The lock only saves pulls. It is a folder, as many shared file systems have no flock, and its holder keeps touching it.
fetch() {
    key=overlay-$(echo "$(uname -m) $image" | sha256sum | cut -c -40)
    lock=$image_cache/$key.lock seen='' still=0
    until is_cached; do
        if mkdir "$lock" 2>/dev/null; then
            trap 'rmdir "$lock" 2>/dev/null' EXIT
            is_cached || pull
            rmdir "$lock" 2>/dev/null
            trap - EXIT
            break
        fi
        touched=$(stat -c %Y "$lock" 2>/dev/null)
        [ "$touched" = "$seen" ] && still=$((still + 1)) || still=0 seen=$touched
        if [ -z "$touched" ]; then
            [ "$still" -lt 3 ] || { pull; break; }
        elif [ "$still" -ge 90 ] || [ "$touched" -lt $(($(date +%s) - 600)) ]; then
            rmdir "$lock" 2>/dev/null || { pull; break; }
        elif [ -n "$file" ]; then
            break
        fi
        sleep 1
    done
    [ "$(stat -c %Y "$file")" -ge "$end" ] || touch -c -d "@$end" "$file"
}

locate() {
    case $image in
        docker://* | oras://*) fetch ;;
        *) file=$(readlink -e -- "$image") || refuse "the image $image is not on $(uname -n)" ;;
    esac
}

keep_hidden() {
    shown=$(readlink -m -- "$1")
    for private in "$home/tokens" "$(readlink -m "$image_cache")"; do
        case $private/ in "${shown%/}"/*) refuse "$1 would show the drone's own files to a container" ;; esac
    done
}

# The job's own variables reach its container as APPTAINERENV_*. Others would be options to Apptainer.
for variable in $(env | sed -nE 's/^((APPTAINER|SINGULARITY)_[A-Za-z0-9_]*)=.*/\1/p') LD_PRELOAD LD_AUDIT; do
    unset "$variable"
done
export PATH LD_LIBRARY_PATH APPTAINER_TMPDIR="$home/spool" SINGULARITY_TMPDIR="$home/spool"
# A site's `mount hostfs` would show every file system of the worker, the drone's too.
export APPTAINER_NO_MOUNT=hostfs SINGULARITY_NO_MOUNT=hostfs

if [ "$1" = locate ]; then
    image=$2
    locate
    echo "$file"
    exit
fi

image='' previous=''
for word; do
    shift
    if [ -z "$image" ]; then
        case $previous:$word in
            -B:*,* | -B:*:*:*:*) refuse "a job cannot bind $word" ;;
            # /tmp and /var/tmp are in the job's folder anyway. A second mount would hide that folder, if it is below one.
            -S:* | *:-S) previous=$word && continue ;;
            -[BW]:* | --pwd:* | --home:*) ;;
            *:/overlay-image/*)
                image=${word#/overlay-image/}
                # Of `container_image = folder/`, HTCondor sends the contents and not the folder.
                [ -e "$image" ] || ! grep -is '^TransferInput ' .job.ad | grep -Fq -- "$image/" || image=.
                locate
                keep_hidden "$file"
                for bind in $binds; do
                    keep_hidden "${bind%%:*}"
                    set -- "$@" -B "$bind"
                done
                [ -d "$file" ] || [ -z "$unsquash" ] || set -- "$@" "$unsquash"
                word=$file
                ;;
        esac
    fi
    set -- "$@" "$word"
    previous=$word
done
exec "$apptainer" "$@"
