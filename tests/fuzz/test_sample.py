import pytest

from tests.fuzz.cases import PER_CRAWL, draw
from tests.fuzz.compare import check
from tests.fuzz.homes import HOMES


@pytest.mark.parametrize(("pool", "first"), [("process", 0), ("auto", PER_CRAWL)])
def test_generated_spiders_equal_stock(site, pool, first):
    outcome = check(range(first, first + 30), pool, site)
    assert not outcome.differences, "\n\n".join(outcome.differences)
    # Some are drawn to stay: they clear a cache, say, or raise on every page.
    assert outcome.moved >= 20
    assert outcome.stats["offparse/state/commits"] and outcome.stats["offparse/state/conflicts"]
    for stage in ("middlewares", "pipelines"):
        assert bool(outcome.stats[f"offparse/{stage}/process"]) == bool(first)


def test_a_lost_write_is_reported_with_its_seed_and_source(site):
    def is_silent_counter(case):
        traits = case.home, case.spelling, case.write, case.read, case.ordered
        return not case.stage and traits == (HOMES["spider"], "direct", "$x += 1", "", False)

    seed = next(seed for seed in range(1, 10**5) if is_silent_counter(draw(seed)))

    def lose_writes(code):
        return code.replace("+= 1", "+= 0") if f"class Shop{seed}(" in code else code

    (report,) = check(range(seed - 1, seed + 2), "stock", site, edit=lose_writes).differences
    assert report.startswith(f"Seed {seed} differs")
    assert "final state" in report
    assert f"--seed {seed} --count 1 --pool stock" in report
    assert f"class Shop{seed}(" in report
