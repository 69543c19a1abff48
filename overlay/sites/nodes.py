"""One batch job on several nodes: a script for the first, which has each of them run the drone's own."""

from overlay.sites.backend import DroneSpec

# Gives each task the whole of its input. Without --wait=0, a site's WaitTime would end all when one has ended.
SRUN = (
    'srun --ntasks="$nodes" --ntasks-per-node=1 --cpus-per-task="$cores" --input=all --export=ALL --mpi=none'
    " --no-kill --kill-on-bad-exit=0 --wait=0 /bin/sh -c 'eval \"$(cat)\"'"
)


def on_each_node(drone: DroneSpec, spread: str) -> str:
    """`spread` is shell code that runs its input with /bin/sh on each of the `$nodes` nodes, and waits for all."""
    shape = drone.design.shape
    if shape.nodes == 1:
        return drone.script
    lines = [
        "#!/bin/sh",
        f"nodes={shape.nodes} cores={shape.size.cores}",
        f"print_drone() {{\ncat <<'END OF DRONE'\n{drone.script}\nEND OF DRONE\n}}",
        f"print_drone | {{\n{spread}\n}}\n",
    ]
    return "\n".join(lines)
