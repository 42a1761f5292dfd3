"""The pages to measure on, by URL path: real ones where given, else generated ones."""

import gzip
import re
from argparse import ArgumentParser
from pathlib import Path

from benchmarks import generated

_SOURCES = {
    "tutorial": ("FILE", "lxml's tutorial.html"),
    "news": ("DIR", "a folder of UTF-8 pages, *.html or *.html.gz"),
    "docs": ("DIR", "a linked site with an index.html, such as Python's documentation"),
    "manual": ("DIR", "a linked site of small pages with an index.html, such as sqlite3-doc"),
}


def add_options(parser: ArgumentParser, *sources: str) -> None:
    group = parser.add_argument_group("real pages, in place of generated ones")
    for source in sources:
        metavar, description = _SOURCES[source]
        group.add_argument(f"--{source}", type=Path, metavar=metavar, help=description)


def tutorial(file: Path | None) -> bytes:
    return file.read_bytes() if file else generated.manual(150_000)


def news(folder: Path | None) -> dict[str, bytes]:
    if folder is None:
        bodies = [generated.article(number) for number in range(180)]
    else:
        bodies = [_read(file) for file in sorted(folder.glob("*.html*"))]
    if not bodies:
        raise SystemExit(f"There are no *.html or *.html.gz files in {folder}.")
    return {f"/news/{number}/story.html": body for number, body in enumerate(bodies)}


def docs(folder: Path | None, scale: float) -> dict[str, bytes]:
    return _linked(folder, scale) if folder else generated.reference(scaled(200, scale))


def manual(folder: Path | None, scale: float) -> dict[str, bytes]:
    return _linked(folder, scale) if folder else generated.handbook(scaled(750, scale))


def large(folder: Path | None, size: int) -> bytes:
    """The site's largest page, with the bodies of the next largest added until it has that size."""
    if folder is None:
        return generated.manual(size)
    first, *others = sorted(_linked(folder, 1).values(), key=len, reverse=True)
    page = first.partition(b"</body>")[0]
    for other in others:
        if len(page) >= size:
            break
        page += re.split(rb"<body[^>]*>", other, maxsplit=1)[-1].partition(b"</body>")[0]
    return page[:size] + b"</body></html>"


def _linked(folder: Path, scale: float) -> dict[str, bytes]:
    """A real site can only shrink: a scale below 1 keeps the pages nearest to its root."""
    index = folder / "index.html"
    if not index.is_file():
        raise SystemExit(f"There is no index.html in {folder}.")
    files = sorted(folder.rglob("*.html"), key=lambda file: (file != index, len(file.parts), file))
    # An empty href inherits the fragment of whichever link reached its page first, so the number
    # of distinct links, and with it dupefilter/filtered, would depend on the order of responses.
    return {
        f"/{file.relative_to(folder).as_posix()}": file.read_bytes().replace(
            b'href=""', b'href="#"'
        )
        for file in files[: scaled(len(files), scale)]
    }


def cycled(paths: list[str], count: int) -> list[str]:
    return [f"{paths[number % len(paths)]}?{number}" for number in range(count)]


def scaled(count: int, scale: float) -> int:
    # Two split processes need a page each.
    return max(2, round(count * scale))


def _read(file: Path) -> bytes:
    data = file.read_bytes()
    return gzip.decompress(data) if file.suffix == ".gz" else data
