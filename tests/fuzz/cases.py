"""Draws the traits of one spider from its seed."""

import random
from dataclasses import dataclass

from tests.fuzz.homes import HOMES, MID_CRAWL, SINGLE_HOMES, Home
from tests.fuzz.kinds import KINDS, NUMBERS, Kind

PER_CRAWL = 50
SPELLINGS = ("direct", "direct", "alias", "computed name", "vars")
ROUTES = (*["inline"] * 4, "method", "function", "decorator", "sorted", "re.sub", "MapCompose")
SHAPES = ("generator", "generator", "list", "async generator", "async list")
# One hook changes the way of every page, so these vary from crawl to crawl.
STAGES = ((), ("Hook", "Pipeline"), ("Pipeline",), ("Hook",), ("Hook", "Pipeline"))


@dataclass(frozen=True)
class Stage:
    kind: str
    has_own_state: bool
    copies: bool
    dropped_page: int | None
    failing_page: int | None


@dataclass(frozen=True)
class Case:
    seed: int
    title: str
    home: Home
    kind: Kind
    when: str
    setter: str
    read: str
    write: str
    spelling: str
    route: str
    shape: str
    pages: int
    ordered: bool
    """Whether it logs the order of its steps. If not, no order can change its results."""
    only_page: int | None
    fails_if: str
    after_yield: bool
    two_names: bool
    follows: bool
    yields_state: bool
    logs: bool
    stage: Stage | None


def is_checked(seed):
    """Elsewhere checks are off, so that they can't cover for a guard."""
    return seed // PER_CRAWL % 3 == 2


def draw(seed):
    rng = random.Random(seed)

    def chance(share):
        return rng.random() < share

    singles = list(SINGLE_HOMES.items())
    slot = seed % PER_CRAWL
    home_name, home = singles[slot] if slot < len(singles) else rng.choice(list(HOMES.items()))
    kinds = NUMBERS if home.numbers_only or chance(0.1) else KINDS
    kind_name, kind = rng.choice(list(kinds.items()))
    when = rng.choice(home.times)
    is_settled = when not in MID_CRAWL

    read, write, ordered = rng.choice(kind.reads), "", True
    if home.read_only or chance(0.38):
        ordered = not is_settled or chance(0.15)
    elif kind.commuting and is_settled and not home.effect and chance(0.25):
        read, write, ordered = "", rng.choice(kind.commuting), False
    else:
        write = rng.choice(kind.writes + kind.commuting)
        read = read if chance(0.4) else ""

    route, shape = rng.choice(ROUTES), rng.choice(SHAPES)
    spelling, pages = rng.choice(SPELLINGS), rng.randint(6, 8)
    follows = chance(0.4 if home.carrier else 0.1)
    is_sole_holder = bool(home.carrier) and not home.shared and not follows
    use = "writes" if write else "reads"

    def some_page(share):
        return rng.randrange(pages) if chance(share) else None

    stage, stages = None, STAGES[seed // PER_CRAWL % len(STAGES)]
    if stages and chance(0.7):
        is_own = bool(home.carrier) or chance(0.5)
        stage = Stage(rng.choice(stages), is_own, chance(0.5), some_page(0.4), some_page(0.2))
        use = f"with a {stage.kind}{' that has its own' * is_own}, {use}"
    return Case(
        seed=seed,
        title=f"{use} {kind_name}; home: {home_name}; set: {when}; {spelling}, {route}, {shape}",
        home=home,
        kind=kind,
        when=when,
        setter=kind.edit if kind.edit and chance(0.5) else f"$x = {kind.later}",
        read=read,
        write=write,
        spelling=spelling,
        route=route,
        shape=shape,
        pages=pages,
        ordered=ordered or bool(stage),
        only_page=some_page(0.3 if write else 0.1),
        fails_if=rng.choice([f"page == {some_page(1)}", "page % 2", "page"]) * chance(0.25),
        after_yield="generator" in shape and route != "decorator" and chance(0.4),
        two_names=bool(kind.edit) and not home.carrier and chance(0.2),
        follows=follows,
        yields_state=is_sole_holder and kind.is_item,
        logs=chance(0.3),
        stage=stage,
    )
