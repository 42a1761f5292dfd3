"""What the commands share: argument types, tables and verdicts."""

from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Sequence
from statistics import median


def positive(kind: type):
    def number(text: str):
        value = kind(text)
        if value <= 0:
            raise ArgumentTypeError(f"{text} is not above zero")
        return value

    return number


def add_runs_option(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--runs", type=positive(int), default=3, metavar="N", help="rounds to take medians over (3)"
    )


def add_settings_option(parser: ArgumentParser) -> None:
    parser.add_argument(
        "-s",
        "--set",
        type=_setting,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="a Scrapy setting, for the crawls that use our pools only",
    )


def _setting(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise ArgumentTypeError(f"{text} is not NAME=VALUE")
    return name, value


def with_range(values: Sequence[float], spec: str) -> str:
    """The median, then the lowest and highest."""
    middle = f"{median(values):{spec}}"
    return f"{middle} ({min(values):{spec}}-{max(values):{spec}})" if values[1:] else middle


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def print_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for label, *cells in rows:
        aligned = (cell.rjust(width) for cell, width in zip(cells, widths[1:], strict=True))
        print(" ", label.ljust(widths[0]), *aligned, sep="  ", flush=True)
