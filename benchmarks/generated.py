"""Made-up pages, the same on every run, for when no real ones are given."""

import json
from random import Random

# The server swaps this for the request's query string, which must be as long.
STAMP = "########"

_WORDS = (
    "the of and a to in is that for with element tree value return string module object council "
    "market report season people company café naïve résumé weather morning function argument"
)
_VOCABULARY = _WORDS.split()


def _words(rng: Random, count: int) -> str:
    return " ".join(rng.choices(_VOCABULARY, k=count))


def _document(title: str, body: str, head: str = "") -> bytes:
    return (
        f'<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8"><title>{title}</title>'
        f"{head}</head>\n<body>{body}</body></html>"
    ).encode()


def _link_list(rng: Random, hrefs: list[str]) -> str:
    entries = "".join(f'<li><a href="{href}">{_words(rng, 3)}</a></li>\n' for href in hrefs)
    return f"<ul>{entries}</ul>"


def _section(rng: Random, number: int, extra: str = "") -> str:
    """About 1.5 KB of prose and highlighted code."""
    code = " ".join(
        f'<span class="{rng.choice("knops")}">{_words(rng, 1)}</span>' for _ in range(32)
    )
    return (
        f'<section id="s{number}"><h2>{_words(rng, 4)}</h2>\n<p>{_words(rng, 70)}</p>\n'
        f'<div class="syntax"><pre>{code}</pre></div>{extra}</section>\n'
    )


def manual(size: int) -> bytes:
    """One page of technical writing, of about `size` bytes."""
    rng = Random(0)
    sections = "".join(_section(rng, number) for number in range(20))
    return _document("A manual", sections * max(1, round(size / len(sections.encode()))))


def article(number: int) -> bytes:
    """A news page: mostly scripts and navigation, around a short story."""
    rng = Random(number)

    def href() -> str:
        host = rng.choice(["", f"https://paper{number}.example", "https://partner.example"])
        query = rng.choice(["", "", "", "?utm_source=home&amp;ref=nav", "#comments"])
        return f"{host}/{rng.randrange(2010, 2025)}/story-{rng.randrange(10**6)}{query}"

    def teaser() -> str:
        return (
            f'<div class="teaser card"><div class="media"><img src="/i/{rng.randrange(10**6)}.jpg">'
            f'</div><h3><a href="{href()}">{_words(rng, 8)}</a></h3>'
            f'<span class="summary">{_words(rng, 20)}</span></div>\n'
        )

    title = _words(rng, 8)
    head = (
        f'<meta name="description" content="{_words(rng, 25)}">'
        f'<meta name="author" content="{_words(rng, 2)}">'
        f'<meta property="og:image" content="/i/{number}.jpg">'
        f'<link rel="canonical" href="{href()}">'
    ) + "".join(f"<script>track('{_words(rng, 900)}')</script>\n" for _ in range(18))
    story = "".join(f"<p>{_words(rng, 60)}</p>\n" for _ in range(rng.randrange(10, 40)))
    body = (
        f"<nav>{_link_list(rng, [href() for _ in range(rng.randrange(60, 160))])}</nav>"
        f'<article><h1>{title}</h1><time datetime="2024-05-17">May</time>{story}</article>'
        f"<aside>{''.join(teaser() for _ in range(rng.randrange(40, 120)))}</aside>"
    )
    return _document(title, body, head)


def reference(count: int) -> dict[str, bytes]:
    """A linked site by path. As in real API docs, most links are anchors in a few other pages."""
    paths = [f"/library/module{number}.html" for number in range(count)]
    site = {"/index.html": _document("Reference", _link_list(Random(0), paths))}
    for number, path in enumerate(paths):
        rng = Random(number)
        related = ["", *(f"..{other}" for other in rng.choices(paths, k=12))]
        sections = []
        for section in range(rng.randrange(10, 90)):
            hrefs = [f"{rng.choice(related)}#s{rng.randrange(40)}" for _ in range(5)]
            sections.append(_section(rng, section, _link_list(rng, hrefs)))
        navigation = _link_list(rng, ["../index.html", "https://project.example/"])
        site[path] = _document(
            f"Module {number}", f"{navigation}<h1>Module {number}</h1>{''.join(sections)}"
        )
    return site


def handbook(count: int) -> dict[str, bytes]:
    """A linked site by path, of pages of about 8 KB that share a menu."""
    paths = [f"/topic{number}.html" for number in range(count)]
    menu = _link_list(Random(0), ["/index.html", *paths[:15]])
    site = {"/index.html": _document("Handbook", _link_list(Random(0), paths))}
    for number, path in enumerate(paths):
        rng = Random(number)
        sections = "".join(
            _section(rng, section, _link_list(rng, rng.choices(paths, k=3)))
            for section in range(rng.randrange(1, 7))
        )
        site[path] = _document(f"Topic {number}", f"{menu}<h1>Topic {number}</h1>{sections}")
    return site


def shelf(number: int) -> bytes:
    """A shop's page of 40 products. Two are promoted on many pages, and a few have no price."""
    promoted = Random(number).sample(range(40), 2)
    cards = "".join(map(_card, [*promoted, *range(40 + 38 * number, 78 + 38 * number)]))
    menu = _link_list(Random(0), [f"/department/{department}" for department in range(60)])
    return _document(f"Page {number}", f"<nav>{menu}</nav><main>{cards}</main>")


def _card(number: int) -> str:
    rng = Random(number)
    price = f"${rng.randrange(2000):,}.99" if number % 97 else ""
    tags = "".join(f"<li>{tag}</li>" for tag in _words(rng, 3).split())
    return (
        f'<div class="product card" data-sku="SKU-{number:07}"><img src="/i/{number}.jpg">\n'
        f'<h3><a href="/product/{number}">\n  {_words(rng, 2)}\n  {_words(rng, 2)} </a></h3>'
        f'<span class="brand">Brand {rng.randrange(25)}</span><span class="price">{price}</span>'
        f'<span class="stock">{"In stock" if rng.random() < 0.85 else "Sold out"}</span>'
        f'<p>{_words(rng, 30)}</p><ul class="tags">{tags}</ul></div>\n'
    )


def product(number: int, words: int = 180) -> bytes:
    """A page of about 2 KB, and 1 KB more for each further 180 words."""
    rng = Random(number)
    name = _words(rng, 3)
    related = _link_list(rng, [f"/product/{rng.randrange(10**4)}" for _ in range(12)])
    return _document(
        name,
        f'<h1>{name}</h1><span class="price">{rng.randrange(100)}.99</span>'
        f'<p class="description">{_words(rng, words)}</p>{related}',
    )


def listing(number: int) -> bytes:
    """An API response of about 100 KB."""
    rng = Random(number)
    results = [
        {"id": rng.randrange(10**9), "name": _words(rng, 4), "description": _words(rng, 60)}
        for _ in range(200)
    ]
    return json.dumps({"page": number, "results": results}).encode()


def feed(numbers: range) -> bytes:
    """A shop's CSV export, with a row for each number."""
    rng = Random(numbers.start)
    rows = (
        f"SKU-{number:07},{_words(rng, 4)},{rng.randrange(100)}.99,{rng.randrange(20)},"
        f'{"|".join(_words(rng, 3).split())},"{_words(rng, 12)}, {_words(rng, 12)}"\n'
        for number in numbers
    )
    return f"sku,name,price,stock,tags,description\n{''.join(rows)}".encode()


def sitemap(numbers: range) -> bytes:
    """A sitemap with an address for each number."""
    entries = "".join(
        f"<url><loc>https://shop.example/product/{number}</loc>"
        f"<lastmod>2024-05-{number % 28 + 1:02}</lastmod><changefreq>weekly</changefreq></url>\n"
        for number in numbers
    )
    return (
        '<?xml version="1.0" encoding="UTF-8"?>\n'
        f'<urlset xmlns="http://www.sitemaps.org/schemas/sitemap/0.9">\n{entries}</urlset>'
    ).encode()


def new_names() -> bytes:
    """A page whose 100 tag and attribute names are new each time that it is stamped."""
    elements = "".join(
        f'<t{STAMP}-{number} a{STAMP}-{number}="1">text</t{STAMP}-{number}>\n'
        for number in range(50)
    )
    return _document(STAMP, f"<main>{elements}</main>")
