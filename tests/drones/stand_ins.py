"""Stand-ins for CVMFS and GPUs, which the lab does not have."""

from tests import containers

# As the real one: new namespaces, a root like the host's, the same user inside, and signals ignored.
CVMFSEXEC = r"""#!/bin/sh
here=${0%/*}
case $1 in
    --as-root)
        uid=$2 gid=$3 && shift 3
        mkdir "$here/mnt" && mount -t tmpfs none "$here/mnt" && cd "$here/mnt" && mkdir cvmfs .old || exit
        for entry in /*; do
            if [ -L "$entry" ]; then cp -P "$entry" .
            elif [ -d "$entry" ] && [ "$entry" != /cvmfs ]; then mkdir ".$entry" && mount --rbind "$entry" ".$entry"
            fi
        done
        while [ "$1" != -- ]; do
            [ ! -d "$here/dist/$1" ] || { mkdir "cvmfs/$1" && mount --bind -o ro "$here/dist/$1" "cvmfs/$1"; }
            shift
        done
        shift
        PATH=$PATH:/usr/sbin:/sbin pivot_root . .old && cd / || exit
        trap '' HUP INT QUIT TERM
        unshare --map-user="$uid" --map-group="$gid" "$@"
        ;;
    *) exec unshare -rm "$0" --as-root "$(id -u)" "$(id -g)" "$@" ;;
esac
"""
# In the hung repository, it leaves a process that SIGKILL does not reach, and that keeps its output open.
HUNG_LS = """#!/bin/sh
case $* in *hung.example.org*) setsid sh -c 'while [ -d "$HOME" ]; do sleep 1; done' & wait ;; esac
exec /bin/ls "$@"
"""


def cvmfsexec(lab):
    """It mounts sw.example.org, with a file and an image in it."""
    folder = lab.work_dir / "cvmfsexec"
    lab.run("mkdir", "-p", repository := folder / "dist/sw.example.org")
    lab.run("cp", "-RP", containers.image_folder(), repository / "image")
    lab.run("sh", "-c", 'echo 42 >"$0/answer"', repository)
    lab.run("sh", "-c", 'cat >"$0" && chmod 755 "$0"', folder / "cvmfsexec", input=CVMFSEXEC)
    return str(folder)


def add_gpus(lab, count):
    """Slurm hands out links to /dev/null as devices. Returns the settings with which HTCondor simulates as many."""
    lab.stop("slurmd")
    lab.stop("slurmctld")
    folder = lab.dir / "slurm"
    settings = (folder / "slurm.conf").read_text().replace(" CPUs=64", f" Gres=gpu:{count} CPUs=64")
    (folder / "slurm.conf").write_text(f"GresTypes=gpu\n{settings}")
    for number in range(count):
        (folder / f"gpu{number}").symlink_to("/dev/null")
    (folder / "gres.conf").write_text(f"Name=gpu File={folder}/gpu[0-{count - 1}]\n")
    (folder / "gres.conf").chmod(0o644)
    lab.start("slurmctld")
    lab.start("slurmd")
    return {"GPU_DISCOVERY_EXTRA": f"-simulate:1,{count}"}
