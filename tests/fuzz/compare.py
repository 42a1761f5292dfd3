"""Finds where our crawl differs from stock Scrapy's, and says so."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import zip_longest

from tests.fuzz import batch, source
from tests.fuzz.cases import draw
from tests.fuzz.stages import PLANNED_ERROR

SHOWN_TOPICS, SHOWN_CHARACTERS = 6, 300


@dataclass
class Outcome:
    differences: list
    stats: Counter = field(default_factory=Counter)
    moved: int = 0
    """The cases that have had a page accepted from a worker."""


def check(seeds, pool, site, **options):
    """One crawl's differences, as reports. ``seeds`` is a range of at most PER_CRAWL."""
    together = f"Its whole crawl: {_command(seeds[0], len(seeds), pool)}"
    try:
        stock, ours = batch.run(seeds, pool, site, **options)
    except batch.CrawlFailed as failure:
        return Outcome([f"{failure}\n{together}"])
    errors = stock["other_errors"] + ours["other_errors"]
    reports = [
        f"A mismatch, or an error outside any stage: {error}\n{together}" for error in errors[:1]
    ]
    for seed in seeds:
        if found := _differences(stock["cases"][str(seed)], ours["cases"][str(seed)]):
            case = draw(seed)
            files = (f"# {name}.py\n{code}" for name, code in source.modules(case).items())
            head = f"Seed {seed} differs: {case.title}"
            alone = f"Alone: {_command(seed, 1, pool)}"
            reports.append("\n".join([head, *found[:SHOWN_TOPICS], alone, together, "", *files]))
    in_workers = {row["callback"] for row in ours["report"] if row["process"]}
    moved = sum(f"Merged.parse_{seed}" in in_workers for seed in seeds)
    return Outcome(reports, Counter(ours["stats"]), moved)


def _command(seed, count, pool):
    return f"python -m tests.fuzz --seed {seed} --count {count} --pool {pool}"


def _differences(stock, ours):
    found = []
    for topic in sorted({*stock, *ours}):
        expected, actual = str(stock.get(topic, [])), str(ours.get(topic, []))
        if expected != actual:
            pairs = enumerate(zip_longest(expected, actual))
            start = max(next(at for at, (a, b) in pairs if a != b) - SHOWN_CHARACTERS // 2, 0)
            shown = slice(start, start + SHOWN_CHARACTERS)
            found.append(f"  {topic}\n    stock: {expected[shown]}\n    ours:  {actual[shown]}")
        elif topic.startswith("errors") and PLANNED_ERROR not in expected:
            # Broken code fails alike on both sides, and would test nothing.
            found.append(f"  {topic}, a fault of the generator: {expected}")
    return found and [f"  order of pages: {ours['order'] or 'any'}", *found]
