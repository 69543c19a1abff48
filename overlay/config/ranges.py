"""Turn the shapes as written, whose cores and walltime may be ranges, into the plain ones that all else sees."""

from collections.abc import Callable, Iterator
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import asdict

from overlay.config.reader import Keys
from overlay.config.schema import (
    Config,
    CoresRange,
    ShapeConfig,
    SiteConfig,
    WalltimeRange,
    WrittenConfig,
    WrittenShape,
    WrittenSite,
)
from overlay.config.values import LONGEST_NAME
from overlay.model.wording import span

T = TypeVar("T")


def bounds(given: CoresRange | WalltimeRange | int) -> tuple[int, int]:
    return (given, given) if isinstance(given, int) else (given.min, given.max)


def cores_by_name(name: str, shape: WrittenShape) -> dict[str, int]:
    """The shapes that a written one stands for."""
    if isinstance(shape.cores, int):
        return {name: shape.cores}
    least, most = bounds(shape.cores)
    steps = (min(most, least << doublings) for doublings in range(most.bit_length() + 1))
    return {f"{name}-{cores}": cores for cores in steps}


def range_problems(site: WrittenSite) -> Iterator[tuple[Keys, str]]:
    """By key under the site's shapes."""
    # Two ranges never give one name, but for letter case, which HTCondor ignores.
    owners = {name.lower(): name for name, shape in site.shapes.items() if isinstance(shape.cores, int)}
    for name, shape in site.shapes.items():
        for key, given, show in (("cores", shape.cores, str), ("walltime", shape.walltime_s, span)):
            least, most = bounds(given)
            if least > most:
                yield (name, key), f"min is {show(least)}, which is more than the max of {show(most)}. Swap them"
        if isinstance(shape.cores, int):
            continue
        *_, longest = names = cores_by_name(name, shape)
        if (excess := len(longest) - LONGEST_NAME) > 0:
            cause = f'its range of cores makes the name "{longest}", which has more than {LONGEST_NAME} characters'
            yield (name,), f"{cause}. Shorten it by {excess}"
        for made in names:
            if (other := owners.setdefault(made.lower(), name)) != name:
                yield (name,), f'its range of cores makes the name "{made}", which "{other}" has too. Rename one'


def expanded(written: WrittenConfig) -> Config:
    sites = {name: _recast(site, SiteConfig, shapes=_shapes(site)) for name, site in written.sites.items()}
    return _recast(written, Config, sites=sites)


def _recast(written: Struct, into: Callable[..., T], **changes: object) -> T:
    return into(**asdict(written) | changes)


def _shapes(site: WrittenSite) -> dict[str, ShapeConfig]:
    return {
        made: _plain(shape, cores)
        for name, shape in site.shapes.items()
        for made, cores in cores_by_name(name, shape).items()
    }


def _plain(shape: WrittenShape, cores: int) -> ShapeConfig:
    _, most_cores = bounds(shape.cores)
    least_s, most_s = bounds(shape.walltime_s)
    return _recast(
        shape,
        ShapeConfig,
        cores=cores,
        memory_mb=max(1, shape.memory_mb * cores // most_cores),
        disk_mb=shape.disk_mb and max(1, shape.disk_mb * cores // most_cores),
        walltime_s=most_s,
        least_walltime_s=least_s if least_s < most_s else None,
    )
