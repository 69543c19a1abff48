"""A configuration that has passed every check that needs no network."""

from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from overlay.config.design import Design, designs
from overlay.config.drone import DroneConfig
from overlay.config.load import load, state_file
from overlay.config.minting import read_signing_key
from overlay.config.reader import Keys, Source, suggest
from overlay.config.schema import Config, PolicyConfig, Signal, SiteConfig
from overlay.config.signals import signals_of
from overlay.config.state import Postgres, postgres_of
from overlay.config.token import read_key, read_tokens
from overlay.files.text import MOST_SMALL_BYTES, read_text
from overlay.model.errors import BadInput
from overlay.model.gang import GangSettings
from overlay.model.runtime import default_runtime
from overlay.model.site import Budget, Limits, Shape, Site, shape_key
from overlay.model.snapshot import PolicySettings
from overlay.policy.registry import POLICIES, is_policy, open_policy, policy_names
from overlay.sites.backend import NotInstalled, Place
from overlay.sites.registry import backends, open_backend

USUAL_WAIT_PRICE = 0.02


class Setup(Struct, frozen=True):
    config: Config
    source: Source
    state_file: Path
    designs: dict[str, Design]
    weights: tuple[float, ...] = ()

    @property
    def state(self) -> Path | Postgres:
        """What `Store` opens."""
        return postgres_of(self.config.state, self.config.postgres) or self.state_file

    @property
    def default_runtime_s(self) -> int:
        longest_s = max((design.shape.usable_s for design in self.designs.values()), default=0)
        return default_runtime(self.config.jobs.default_runtime_s, longest_s)

    @property
    def billed_wait_price(self) -> float:
        """Unlike the policy's, it does not change with the sites, so that two federations' bills compare."""
        return USUAL_WAIT_PRICE if (given := self.config.policy.prices.wait) is None else given

    @property
    def speed_hints(self) -> dict[str, float]:
        """By shape key, for the shapes that were given one."""
        return {
            shape_key(site_name, name): speed
            for site_name, site in self.config.sites.items()
            for name, shape in site.shapes.items()
            if (speed := shape.speed or site.speed)
        }

    @property
    def policy(self) -> PolicySettings:
        given = self.config.policy
        # Prices may be in any currency, and a wait that nobody has priced must not look cheap beside them.
        dearest = max((design.shape.price for design in self.designs.values()), default=0)
        return PolicySettings(
            name=given.name,
            theta=given.theta,
            wait_price=max(USUAL_WAIT_PRICE, 2 * dearest) if given.prices.wait is None else given.prices.wait,
            thrifty=given.prices.wait is not None,
            ageing_s=given.ageing_s,
            patience_s=given.patience_s,
            options=given.options,
            carbon_price=given.prices.carbon,
            energy_price=given.prices.energy,
            prediction=given.prediction,
            routing=given.routing,
            backfill=given.backfill,
            locality=given.locality,
            gangs=GangSettings(deadline_s=given.gangs.deadline_s, backfill_s=given.gangs.backfill_s),
            cycle_s=self.config.cycle_s,
            time_limit_s=given.time_limit_s,
            weights=self.weights,
        )

    def site(self, name: str, shapes: tuple[Shape, ...], budget: Budget | None, closed: str | None) -> Site:
        config = self.config.sites[name]
        limits = Limits(cores=config.limits.cores, drones=config.limits.drones, pending=config.limits.pending)
        return Site(
            name=name,
            shapes=shapes,
            limits=limits,
            budget=budget,
            min_drones=config.min_drones,
            closed=closed,
            pue=config.pue,
            link=config.data.link if config.data else None,
        )

    def place(self, site: str, config: SiteConfig) -> Place:
        return Place(instance=self.config.name, site=site, config=config, state_dir=self.state_file.parent)


def load_setup(path: Path, *, credentials: bool = True) -> Setup:
    """Without `credentials`, the tokens, keys and back ends are not looked at: reading the state needs none."""
    source = Source(path)
    config = load(source, must_exist=credentials)
    setup = Setup(config, source, state_file(config, source), designs(config), _weights(config.policy, source))
    for keys, message in _policy_problems(config.policy):
        source.complain(("policy", *keys), message)
    for keys, message in (
        (*_token_problems(config), *_drone_problems(setup), *_key_problems(config), *_site_problems(setup))
        if credentials
        else ()
    ):
        source.complain(keys, message)
    for keys, message in _database_problems(setup.state) if credentials else ():
        source.complain(keys, message)
    source.raise_problems()
    return setup


def _policy_problems(policy: PolicyConfig) -> Iterator[tuple[Keys, str]]:
    if not policy.time_limit_s:
        yield ("time_limit",), "no plan can be made in no time. Give it some seconds"
    if not is_policy(policy.name):
        yield ("name",), f'unknown policy "{policy.name}". {suggest(policy.name, policy_names())}'
    elif policy.options or policy.name not in POLICIES:
        try:
            known = dict(getattr(open_policy(policy.name), "options", {}))
        except (Exception, SystemExit) as error:  # it may be anyone's code
            yield ("name",), f"policy {policy.name} cannot be loaded: {error!r}. Reinstall its package"
            return
        for option in policy.options.keys() - known.keys():
            cure = suggest(option, known) if known else "It has none: remove it"
            yield ("options", option), f"policy {policy.name} has no such option. {cure}"


def _weights(policy: PolicyConfig, source: Source) -> tuple[float, ...]:
    if policy.weights is None:
        return ()
    from overlay.policy.learned.network import parse_weights

    try:
        return parse_weights(read_text(policy.weights, MOST_SMALL_BYTES).content)
    except (BadInput, ValueError) as error:
        source.complain(("policy", "weights"), str(error))
        return ()


def _database_problems(state: Path | Postgres) -> Iterator[tuple[Keys, str]]:
    if isinstance(state, Postgres):
        from overlay.store.engines import StoreError, libpq_settings  # needs SQLAlchemy

        try:
            libpq_settings(state)
            if state.password_file:
                read_key(state.password_file)
        except StoreError as error:
            yield ("state",), str(error)
        except ValueError as error:
            yield ("postgres", "password_file"), str(error)


def _token_problems(config: Config) -> Iterator[tuple[Keys, str]]:
    files: dict[Keys, Path | None] = {("pool",): config.pool.token_file, ("drone",): config.drone.token_file}
    for name, site in config.sites.items():
        files["sites", name, "drone"] = site.drone.token_file
        files |= {("sites", name, "shapes", key, "drone"): shape.drone.token_file for key, shape in site.shapes.items()}
    for keys, path in files.items():
        try:
            if path:
                read_tokens(path)
        except ValueError as error:
            yield (*keys, "token_file"), str(error)


def _drone_problems(setup: Setup) -> Iterator[tuple[Keys, str]]:
    from overlay.sites.staging import can_stage, check_tarball  # needs asyncssh, which the twin can do without

    drones: dict[Keys, DroneConfig] = {(): setup.config.drone}
    for name, site in setup.config.sites.items():
        drones["sites", name] = site.drone
        drones |= {("sites", name, "shapes", key): shape.drone for key, shape in site.shapes.items()}
    for keys, drone in drones.items():
        try:
            if drone.signing_key:
                read_signing_key(drone.signing_key)
        except ValueError as error:
            yield (*keys, "drone", "signing_key", "file"), str(error)
        try:
            if (tarball := drone.condor_tarball) and tarball.file:
                check_tarball(tarball.file, tarball.sha256, tarball.file)
        except (OSError, ValueError) as error:
            yield (*keys, "drone", "condor_tarball", "file"), str(error)
    for design in setup.designs.values():
        if (
            design.condor_tarball
            and design.condor_tarball.is_staged
            and not can_stage(setup.config.sites[design.shape.site])
        ):
            cure = "Give this site a condor_tarball.url that its workers can fetch, or a condor_dir"
            yield ("sites", design.shape.site, "drone"), f"HTCondor can be staged only through a shell. {cure}"


def _key_problems(config: Config) -> Iterator[tuple[Keys, str]]:
    files: dict[Keys, Path | None] = {("data", "token_file"): config.data.token_file}
    for name, site in config.sites.items():
        for kind, given in signals_of(site).items():
            files["sites", name, kind, "key_file"] = given.key_file if isinstance(given, Signal) else None
    for keys, path in files.items():
        try:
            if path:
                read_key(path)
        except ValueError as error:
            yield keys, str(error)


def _site_problems(setup: Setup) -> Iterator[tuple[Keys, str]]:
    known = backends()
    for name, site in setup.config.sites.items():
        if site.backend not in known:
            yield ("sites", name, "backend"), f'unknown back end "{site.backend}". {suggest(site.backend, known)}'
            continue
        try:
            backend = open_backend(setup.place(name, site))
        except NotInstalled as error:
            yield ("sites", name, "backend"), str(error)
            continue
        for keys, message in backend.problems():
            yield ("sites", name, *keys), message
        for shape in (key for key, shape in site.shapes.items() if shape.nodes > 1):
            if not getattr(backend, "spans_nodes", False):
                yield ("sites", name, "shapes", shape, "nodes"), f"a drone of {site.backend} has one node. Remove this"
