"""Decide whether a pool is worth turning on, and say what to paste."""

from __future__ import annotations

from statistics import median
from typing import NamedTuple

from scrapy_offparse._trial.model import AUTO, ENOUGH_PAGES, POOLS, STOCK, ProjectState, Replayed

# A replay only imitates the work of downloading, so less than this may be nothing in a real crawl.
_WORTHWHILE = 1.15
# A pool that asks more of the project has to be this much faster than one that asks less.
_CLEARLY = 1.1
# A download slower than this share of what stock can process was waiting on the site.
_WAITING = 1 / 3
# With this share of the CPUs taken by other programs, a replay is slower than it would be alone.
_CROWDED = 0.2


class Advice(NamedTuple):
    outcome: str
    pool: str | None
    message: str


def speeds(run: Replayed) -> list[float]:
    return sorted(lap.pages / lap.seconds for lap in run.laps if lap.pages)


def decide(
    runs: dict[str, Replayed],
    pace: float | None,
    differing: set[str],
    compared: bool,
    project: ProjectState,
) -> Advice:
    if differing:
        pools = " or ".join(pool for pool in POOLS if pool in differing)
        return Advice(
            "differs",
            None,
            f"Don't use the {pools} pool with this spider as it is: the output differs. "
            "Mark the callback above @on_reactor and try again.",
        )
    if not compared:
        return Advice("unclear", None, "Can't tell: the spider gave no output to compare.")
    if not all(map(speeds, runs.values())):
        return Advice("unclear", None, "Can't tell: the crawl closed before it could be timed.")
    pages = runs[STOCK].laps[0].pages
    if pages < ENOUGH_PAGES:
        return Advice(
            "unclear",
            None,
            f"The sample is too small to tell whether offloading helps. That takes at least "
            f"{ENOUGH_PAGES} pages, and this trial had {pages}.",
        )
    return _by_speed(runs, pace, project)


def _simplest_winner(gains: dict[str, float], project: ProjectState) -> str:
    fastest = max(gains, key=gains.__getitem__)
    enough = max(_WORTHWHILE, gains[fastest] / _CLEARLY)

    def effort(pool: str) -> tuple[bool, int, int]:
        # Between equals: auto suits the project's other spiders too, and processes cost memory.
        preference = (AUTO, "thread", "process").index(pool)
        return _needs_mixin(pool, project), len(_missing_settings(pool, project)), preference

    return min((pool for pool in gains if gains[pool] >= enough), key=effort, default=fastest)


def _by_speed(runs: dict[str, Replayed], pace: float | None, project: ProjectState) -> Advice:
    stock = speeds(runs[STOCK])
    gains = {pool: median(speeds(runs[pool])) / median(stock) for pool in POOLS}
    pool = _simplest_winner(gains, project)
    gain, best = gains[pool], speeds(runs[pool])

    if pace is not None and pace < _WAITING * median(stock):
        return Advice(
            "no_gain",
            None,
            f"Offloading won't speed this crawl up as it is set up. Pages arrived at {pace:,.1f} "
            f"a second and stock Scrapy can process {median(stock):,.0f}, so the limit is the "
            "site, the network or the politeness settings.",
        )
    # Crowding could have hidden a gain by slowing a pool, or faked one by slowing stock.
    load = max(runs[mode].other_load for mode in (POOLS if gain < _WORTHWHILE else [STOCK]))
    if load > _CROWDED:
        return Advice(
            "unclear",
            None,
            f"Can't tell: the {pool} pool ran at {gain:.2f} times stock's speed, but other "
            f"programs were using {load:.0%} of the CPUs. Try again on a quieter machine.",
        )
    if gain < _WORTHWHILE:
        return Advice(
            "no_gain",
            None,
            f"Offloading won't help this spider on this machine: the best pool ran at "
            f"{gain:.2f} times stock's speed.",
        )
    # The slower laps of the pool against the faster laps of stock.
    if best[len(best) // 4] <= stock[-1 - len(stock) // 4]:
        return Advice(
            "unclear",
            None,
            f"Can't tell: the {pool} pool ran at {gain:.2f} times stock's speed, but the laps "
            "varied by as much. Try again on a quieter machine, or with more pages.",
        )
    return Advice(
        "helps",
        pool,
        f"The {pool} pool gives the same output at {gain:.2f} times stock's speed, "
        "for as long as the site delivers pages that fast.",
    )


def _needs_mixin(pool: str, project: ProjectState) -> bool:
    return pool != AUTO and not project.has_mixin


def _missing_settings(pool: str, project: ProjectState) -> dict[str, str]:
    values: dict[str, str] = {}
    # The middleware alone can't take over the callbacks of a spider without the mixin.
    needs_addon = pool == AUTO and not project.has_mixin
    if not (project.has_addon if needs_addon else project.has_middleware):
        values["ADDONS"] = '{"scrapy_offparse.Addon": 500}'
    if not project.enabled:
        values["OFFPARSE_ENABLED"] = "True"
    if project.pool != pool:
        values["OFFPARSE_POOL"] = f'"{pool}"'
    return values


def lines_to_paste(pool: str | None, project: ProjectState, overrides: dict[str, str]) -> list[str]:
    if pool is None:
        return []
    values = _missing_settings(pool, project)
    for name, value in overrides.items():
        if name.startswith("OFFPARSE_") and name not in ("OFFPARSE_ENABLED", "OFFPARSE_POOL"):
            values[name] = value

    in_project: list[str] = []
    in_spider: list[str] = []
    for name, value in values.items():
        line = f'"{name}": {value},' if name in project.custom_settings else f"{name} = {value}"
        if name == "ADDONS" and project.has_other_addons:
            line += "  # merged with the add-ons that you have"
        (in_spider if name in project.custom_settings else in_project).append(line)

    lines = []
    if in_project:
        lines += ["# settings.py", *in_project, ""]
    if in_spider:
        lines += [f"# {project.class_name}.custom_settings", *in_spider, ""]
    if _needs_mixin(pool, project):
        bases = ", ".join(["OffloadSpider", *project.bases])
        lines += ["# the spider", "from scrapy_offparse import OffloadSpider", ""]
        lines += [f"class {project.class_name}({bases}):", ""]
    return lines[:-1]
