"""The tree that a callback gets is the one that stock Scrapy would build."""

import codecs
import gzip
import random

import pytest
import scrapy

from tests.crawling import IS_NEWER, MIDDLEWARE, POOLS, SHIPPED, beside_stock, crawl, like_stock
from tests.spiders.trees import Consumers, Editor, Lifetimes, Mending, NoTree, Trees

TEXTS = {
    "gbk": "商品价格，今天的新闻和天气预报。",  # noqa: RUF001
    "shift_jis": "商品の価格と今日のニュースです。",
    "utf-16": "Naïve 商品",
    "utf-8": "Naïve 商品 😀",
    "cp1252": "Naïve café €",
    "koi8-r": "Цена товара сегодня",
}
XHTML = "<html xmlns='http://www.w3.org/1999/xhtml'><body><p>x</p></body></html>"
XML = "application/xml"


def html(text, head=""):
    return f"<html><head>{head}<title>{text}</title></head><body><p>{text * 9}</p></body></html>"


def documents():
    for encoding, text in TEXTS.items():
        body = html(text).encode(encoding)
        yield f"{encoding} in header", body, f"text/html; charset={encoding}"
        yield f"{encoding} in meta", html(text, f"<meta charset={encoding}>").encode(encoding)
        yield f"{encoding} undeclared", body
        yield f"{encoding} declared as UTF-8", body, "text/html; charset=utf-8"
        yield f"{encoding} declared as Latin-1", body, "text/html; charset=iso-8859-1"
        prolog = f"<?xml version='1.0' encoding='{encoding}'?>"
        yield f"{encoding} XML", f"{prolog}<a>{text}</a>".encode(encoding), XML
    utf8 = "text/html; charset=utf-8"
    yield "BOM against header", codecs.BOM_UTF8 + html("é").encode(), "text/html; charset=gbk"
    yield "BOM with header", codecs.BOM_UTF8 + html("é").encode(), utf8
    yield "UTF-16 without BOM", html("é").encode("utf-16-be"), "text/html; charset=utf-16"
    yield "meta against header", html("é", "<meta charset=gbk>").encode(), utf8
    yield "NUL", b"<h1>Bro\0ken</h1>", utf8
    yield "invalid bytes", b"<h1>Bro\xffken \xed\xa0\x80 \xc0\xaf</h1>", utf8
    yield "wide spaces at the ends", "\u3000\x1c\n<p>x</p>\u00a0\x85".encode(), utf8
    yield "spaces at the ends", b"\n\n \t<p>x</p>\r\n\x0b", utf8
    yield "empty", b""
    yield "empty XML", b"", XML
    yield "blank", b" \n", utf8
    yield "comment only", b"<!-- nothing -->", utf8
    yield "comment only XML", b"<!-- nothing -->", XML + "; charset=utf-8"
    yield "XHTML", f"<?xml version='1.0' encoding='latin-1'?>{XHTML}".encode(), utf8
    yield "XHTML as such", f"<?xml version='1.0'?>{XHTML}".encode(), "application/xhtml+xml"
    yield "JSON as HTML", b'{"a": "<h1>in JSON</h1>"}'
    yield "JSON", b'{"a": [1]}', "application/json"
    yield "XML as HTML", b"<?xml version='1.0'?><Feed><Link>x</Link></Feed>", utf8
    yield "base URL", html("x", "<base href='/elsewhere/'>").encode(), utf8
    yield "text", b"<p>plain</p>", "text/plain"
    yield "binary", b"\x89PNG\r\n\x1a\n" + bytes(64), "image/png"
    yield "20 MB text node", b"<p>" + b"x" * 20_000_000 + b"</p>", utf8
    yield "3,000 nested tags", b"<div>" * 3000 + b"deep" + b"</div>" * 3000, utf8


def generated(seed):
    """Tag soup in some encoding, truthfully declared or not."""
    rng = random.Random(seed)
    encoding, text = rng.choice(list(TEXTS.items()))
    pieces = [text, "<p>", "</p>", "<a href='?a&b'>", "<table><td>", "<!--", "-->", "&amp;", "&x;"]
    pieces += ["<script>", "</script>", "\0", "\r\n", " ", "<x:y z>", "<![CDATA[", "]]>", "<", ">"]
    pieces += [
        f"<meta charset={rng.choice(list(TEXTS))}>",
        "<?xml version='1.0'?>",
        "<base href=b/>",
    ]
    markup = rng.choice(["", "<r>"]) + "".join(rng.choices(pieces, k=rng.randrange(40)))
    body = bytearray((markup + rng.choice(["", "</r>"])).encode(encoding))
    if rng.random() < 0.2:
        body.insert(rng.randrange(len(body) + 1), rng.randrange(128, 256))
    charset = rng.choice(["", f"; charset={encoding}", "; charset=utf-8", "; charset=nonsense"])
    return bytes(body), rng.choice(["text/html", "text/html", XML]) + charset


NAMES = [name for name, *_ in documents()] + ["gzip", "entity bomb", "external entity"]


@pytest.fixture(scope="module")
def urls(site, tmp_path_factory):
    secret = tmp_path_factory.mktemp("entity") / "secret"
    secret.write_text("secret")
    bomb = "".join(f"<!ENTITY e{n + 1} '{f'&e{n};' * 10}'>" for n in range(9))
    external = f"<!DOCTYPE a [<!ENTITY e SYSTEM '{secret.as_uri()}'>]><a>&e;</a>"
    return {
        **{name: site.serve(*rest) for name, *rest in documents()},
        **{seed: site.serve(*generated(seed)) for seed in range(200)},
        "gzip": site.serve(gzip.compress(html("é").encode()), Content_Encoding="gzip"),
        "entity bomb": site.serve(
            f"<!DOCTYPE a [<!ENTITY e0 'x'>{bomb}]><a>&e9;</a>".encode(), XML
        ),
        "external entity": site.serve(external.encode(), XML),
    }


@pytest.fixture(scope="module", params=POOLS)
def results(request, urls):
    return beside_stock(Trees, request.param, start_urls=list(urls.values()))


def assert_same_tree(results, url):
    stock, ours = ([e for e in r.items + r.errors if e["url"] == url] for r in results)
    assert len(stock) == len(ours) == 1
    assert {**ours[0], "at": None} == {**stock[0], "at": None}
    if ours[0].get("cls") in ("HtmlResponse", "XmlResponse"):
        assert ours[0]["at"][0] != results[1].pid, "the tree was built on the reactor"


@pytest.mark.parametrize("name", NAMES)
def test_same_tree_as_stock(results, urls, name):
    assert_same_tree(results, urls[name])


def test_generated_documents_give_the_same_tree(results, urls):
    for seed in range(200):
        assert_same_tree(results, urls[seed])


def test_a_failed_parse_is_the_callbacks_error_and_not_the_downloads(site):
    url = site.serve(b"<p>x</p>", X_Break="yes")
    breaker = {"tests.spiders.trees.Breaker": 560}
    ours_too = {**breaker, "scrapy_offparse.OffloadMiddleware": 543}
    stock, ours = beside_stock(
        Trees,
        "thread",
        start_urls=[url],
        DOWNLOADER_MIDDLEWARES=ours_too,
        stock_only={"DOWNLOADER_MIDDLEWARES": breaker},
    )
    assert ours.output() == stock.output()
    assert [error["text"] for error in ours.errors] == ["can't decode"]
    assert ours.stats["offparse/trees/failed"] == 1


def test_editing_a_tree_while_the_pool_parses_does_not_corrupt_memory(site):
    links = ("".join(f"<a data-v-{n}x{i}=''>x</a>" for i in range(1500)) for n in range(200))
    urls = [site.serve(body.encode(), "text/html; charset=utf-8") for body in links]
    ours = crawl(Editor, "thread", start_urls=urls, OFFPARSE_WORKERS=1)
    assert ours.items == [{"attributes": 3000, "at": True, "class": "dict"}] * 200


def test_every_consumer_gets_the_one_tree_and_a_kept_selector_keeps_its_response(site):
    ours = like_stock(Consumers, "thread", start_urls=site.pages(3, of=99))
    assert [item["at"] for item in ours.items] == [True] * 6


def test_trees_stop_for_a_callback_that_ignores_them_and_resume_when_it_does_not(site):
    options = {"uses_from": 60, "OFFPARSE_MIN_SIZE": 1, "CONCURRENT_REQUESTS": 2}
    # A busy crawl would skip such small trees for another reason.
    options.update(DOWNLOAD_DELAY=0.05, RANDOMIZE_DOWNLOAD_DELAY=False)
    ours = like_stock(NoTree, "thread", start_urls=site.pages(120), **options)
    assert ours.stats["offparse/trees/skipped/unused"] >= 25
    assert sum(item["at"] is True for item in ours.items) >= 5


@pytest.mark.parametrize("selects", [True, False])
@pytest.mark.parametrize("pool", POOLS)
def test_no_response_is_held_longer_than_under_stock(site, pool, selects):
    stock, ours = beside_stock(Lifetimes, pool, start_urls=site.pages(30), selects=selects)
    assert ours.stats["offparse/trees/built"] + ours.stats["offparse/callbacks/process"] == 30
    assert ours.stats["alive"] <= min(stock.stats["alive"], 1)
    assert stock.stats["alive"] == 30 or not selects or IS_NEWER


def test_a_patch_to_parsel_holds_from_the_moment_it_is_made(site):
    ours = like_stock(
        Mending, "thread", start_urls=site.pages(12), patches_at=3, CONCURRENT_REQUESTS=2
    )
    assert [item["word"] for item in ours.items] == ["Page"] * 2 + ["Leaf"] * 10
    assert ours.stats["offparse/trees/built"] >= 3 and ours.stats["offparse/trees/skipped/patched"]


class Rewrites:
    def process_response(self, request, response):
        response._set_body(response.body.replace(b"Page", b"Leaf"))
        return response


class Titles(scrapy.Spider):
    name = "titles"

    def parse(self, response):
        yield {"title": response.css("title::text").get()}


def test_a_body_that_is_changed_in_place_gets_its_own_tree(site):
    rewrites = {f"{__name__}.Rewrites": 500}
    options = {"DOWNLOADER_MIDDLEWARES": {**MIDDLEWARE, **rewrites}}
    options["stock_only"] = {"DOWNLOADER_MIDDLEWARES": rewrites}
    ours = like_stock(Titles, "thread", start_urls=site.pages(3), **options)
    assert ours.stats["offparse/trees/built"] == 3
    # Older Scrapy may have decoded the body by then.
    assert all(item["title"].startswith("Leaf") for item in ours.items) or not IS_NEWER


class Measures(scrapy.Spider):
    name = "measures"

    def parse(self, response):
        yield {"size": len(response.body)}


@pytest.mark.parametrize(("kind", "most"), [("application/xml", 0), ("text/html", 3)])
def test_large_trees_are_not_built_for_a_callback_that_does_not_use_them(site, kind, most):
    url = site.serve(b"<feed>" + b"<entry>Some text</entry>" * 50_000 + b"</feed>", kind)
    urls = [f"{url}?{n}" for n in range(8)]
    ours = like_stock(Measures, "thread", start_urls=urls, CONCURRENT_REQUESTS=1, **SHIPPED)
    assert ours.stats["offparse/trees/built"] <= most
    assert ours.stats["offparse/trees/skipped/unused"] >= 8 - most
