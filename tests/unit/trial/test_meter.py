import logging
import sys

from scrapy_offparse._trial.meter import Meter


class Base:
    def process_item(self, function):
        return function()


class Outer(Base):
    pass


class Inner(Base):
    pass


def parse(function):
    return [function() for _ in range(1)]


def test_time_goes_to_the_innermost_part_though_two_share_their_code():
    meter, found = Meter(), []
    meter.add_callback("Shop.parse", parse)

    def look(*_):
        found.append(meter.part_of(sys._getframe())[1])

    logger = logging.Logger("test")
    logger.addFilter(look)
    Outer().process_item(look)
    Outer().process_item(lambda: Inner().process_item(look))
    Inner().process_item(lambda: logger.error("text"))
    Outer().process_item(lambda: parse(look))

    assert found == ["Outer", "Inner", "Logging", "Shop.parse"]
