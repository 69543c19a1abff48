"""Draining the drones that a trickle of jobs would otherwise keep alive. Each step returns what it must remember."""

from overlay.model.drone import Drone
from overlay.policy.packing import Packing, Room

SPARSE_SHARE = 0.25
# The negotiator fills the fullest drones first, so most sparse ones empty by themselves, and serve as a reserve.
SPARSE_FOR_S = 3600
# How long a dear drone is given to earn its boot.
SETTLE_S = 600
DEAR_RATIO = 2
# A shape that jobs could not do without is left alone for this long.
NEEDED_FOR_S = 6 * 3600


def drain_sparse_drones(packing: Packing) -> dict[str, float]:
    """Those that stay nearly empty while others have a whole drone's room free."""
    sparse_since = {}
    sparse: list[tuple[Drone, Room]] = []
    for room in packing.serving:
        drone = room.drone
        if drone and not room.laid and not drone.standing and 0 < drone.used.cores <= SPARSE_SHARE * drone.size.cores:
            since = sparse_since[drone.name] = packing.snapshot.memory.get(drone.name, packing.now)
            if packing.now - since >= SPARSE_FOR_S and drone.name not in packing.gaps:
                sparse.append((drone, room))
    if sparse:
        spare_cores = sum(room.free.cores for room in packing.serving if room.drone and room.drone.used.cores)
        for drone, room in sorted(sparse, key=lambda pair: (-pair[0].price * pair[0].size.cores, pair[0].name)):
            if spare_cores - room.free.cores >= drone.size.cores:
                spare_cores -= room.free.cores + drone.used.cores
                use = f"{drone.used.cores} of its {drone.size.cores} cores"
                packing.retirements[drone.name] = f"it uses {use}, and other drones have room for such work"
    return sparse_since


def drain_dear_drones(packing: Packing) -> dict[str, float]:
    """Those that a rush has left behind, once no job waits and a shape of less than half the price can be launched."""
    now, memory = packing.now, packing.snapshot.memory
    by_price = sorted(packing.shapes.values(), key=lambda shape: shape.price)
    if not (dear := {shape.key for shape in by_price if shape.price > DEAR_RATIO * by_price[0].price}):
        return {}
    needed_at = {key: memory[key] for key in packing.shapes if key in memory and now - memory[key] < NEEDED_FOR_S}
    for shapes in {tuple(map(id, s := packing.shapes_for(job))): s for job in packing.jobs}.values():
        least = min((shape.price for shape in shapes), default=0)
        needed_at |= {shape.key: now for shape in shapes if shape.price <= DEAR_RATIO * least and shape.key in dear}
    if any(packing.waiting[job.id] and job.shapes for job in packing.jobs):
        return needed_at
    wanted = {room.drone.name for room in packing.serving if room.laid and room.drone} | packing.gaps.keys()
    for drone in packing.snapshot.drones:
        if drone.shape_key not in dear or drone.retiring or drone.standing or drone.name in wanted:
            continue
        if drone.joined_at is None or now - drone.joined_at < SETTLE_S or drone.shape_key in needed_at:
            continue
        for shape in by_price:
            if (
                DEAR_RATIO * shape.price < drone.price
                and shape.whole_size.gpus >= drone.size.gpus
                and not packing.refusal(shape)
            ):
                packing.retirements[drone.name] = f"{shape.key} has room again, at less than half the price"
                break
    return needed_at
