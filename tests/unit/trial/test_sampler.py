import logging
import sys

from scrapy_offparse._trial.model import HOOK, LOGGING, PIPELINE, Part
from scrapy_offparse._trial.sampler import Sampler


class Stage:
    def run(self, function):
        return function()


def test_time_goes_to_the_innermost_stage_though_two_share_their_code():
    sampler, outer, inner = Sampler(), Stage(), Stage()
    hook, pipeline = Part(HOOK, "Outer"), Part(PIPELINE, "Inner")
    sampler.add(hook, outer.run)
    sampler.add(pipeline, inner.run)
    found = []

    def look(*_):
        found.append(sampler._part_of(sys._getframe()))

    logger = logging.Logger("test")
    logger.addFilter(look)
    outer.run(look)
    outer.run(lambda: inner.run(look))
    inner.run(lambda: logger.error("text"))

    assert found == [hook, pipeline, LOGGING]
