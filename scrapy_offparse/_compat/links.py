"""The private names of Scrapy's link extractor. Its self-test is in ``_links.extraction``."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

from lxml import etree
from scrapy.link import Link
from scrapy.linkextractors import LinkExtractor, lxmlhtml
from scrapy.utils.httpobj import urlparse_cached

from scrapy_offparse._compat.patches import Route

EXTRACTING = Route(
    "scrapy.linkextractors.lxmlhtml:LxmlLinkExtractor extract_links",
    "scrapy.linkextractors.lxmlhtml:LxmlParserLinkExtractor extract_links",
    "scrapy.linkextractors.lxmlhtml _canonicalize_link_url _name_matches",
    "scrapy.http:HtmlResponse base_url",
    "scrapy.link:Link __init__",
    # We import these from their homes, where a patch may be that Scrapy's own import never saw.
    "scrapy.utils.misc rel_has_nofollow",
    "scrapy.utils.response get_base_url",
    "scrapy.utils.url url_is_from_any_domain",
    "urllib.parse urljoin",
    "w3lib.html strip_html5_whitespace",
    "w3lib.url canonicalize_url safe_url_string",
    through=("scrapy", "w3lib.url", "w3lib._url", "urllib"),
)

_HOOKS = ("_extract_links", "_process_links", "_link_allowed")
_SCANNER_HOOKS = ("_extract_links", "_process_links", "_iter_links", "_deduplicate_if_needed")
_SCRAPY_NAMES = vars(lxmlhtml)


def is_scrapys(method: Any) -> bool:
    return getattr(method, "__globals__", None) is _SCRAPY_NAMES


def has_stock_hooks(extractor: LinkExtractor) -> bool:
    """Tell whether nothing is overridden, in a subclass, on the instance or by a patch."""
    scanner = getattr(extractor, "link_extractor", None)
    for owner, names in ((extractor, _HOOKS), (scanner, _SCANNER_HOOKS)):
        for name in names:
            method: Any = getattr(owner, name, None)
            if not is_scrapys(method) or getattr(method, "__self__", None) is not owner:
                return False
    return EXTRACTING.is_stock()


def iter_links(scanner: Any, root: Any) -> Any:
    return scanner._iter_links(root)


def schemes_for(extractor: Any, response: Any) -> set[str] | None:
    """Those that a link may have, if any are required. None before Scrapy 2.20."""
    if not hasattr(extractor, "schemes"):
        return None
    usual = {"http", "https", urlparse_cached(response).scheme}
    return usual if extractor.schemes is None else extractor.schemes


def link_allowed(extractor: Any, link: Link, schemes: set[str] | None) -> bool:
    more = () if schemes is None else (schemes,)
    return bool(extractor._link_allowed(link, *more))


def reject(url: Any, response_url: str, encoding: str, base_url: str) -> None:
    """Show Scrapy a URL that can't be escaped, so that the log record is its own."""
    page: Any = SimpleNamespace(root=etree.Element("a", href=""))
    scanner = type(LinkExtractor().link_extractor)(process=lambda _: url)
    scanner._extract_links(page, response_url, encoding, base_url)
