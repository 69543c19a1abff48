"""What the daemon tells the pool's process of the storage, and what it learns from the jobs that have read from it."""

from collections.abc import Iterable, Mapping

from overlay.config.schema import Config
from overlay.model.data import Federation
from overlay.pool.messages import JobRead, Right
from overlay.predict.throughput import Throughput
from overlay.storage.locator import Redirector
from overlay.storage.urls import is_among


def federation(config: Config) -> Federation | None:
    sites = {name: (*site.data.storage, *site.data.caches) for name, site in config.sites.items() if site.data}
    if not sites or not config.policy.locality:
        return None
    data = config.data
    return Federation(redirectors=data.redirectors, sites=sites, timeout_s=data.timeout_s, remember_s=data.remember_s)


def rehearse_redirectors(config: Config) -> list[Right]:
    if (known := federation(config)) is None:
        return []
    token_file = str(config.data.token_file or "")
    return [Right(f"redirector {url}", Redirector(url, known, token_file).rehearse()) for url in known.redirectors]


def learn(throughput: Throughput, config: Config, reads: Iterable[JobRead], now: float) -> None:
    for name, at, read in reads:
        if (site := config.sites.get(name)) and site.data:
            near = is_among(read.server, site.data.storage)
            throughput.observe(name, site.data.link, read, min(at, now), near=near)


def warning(silent: Mapping[str, str]) -> str | None:
    causes = "; ".join(f"{url} ({cause})" for url, cause in silent.items())
    return f"no answer from {causes}, so new jobs are placed without knowing where their inputs are" if silent else None
