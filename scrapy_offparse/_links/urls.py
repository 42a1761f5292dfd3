"""Resolve the links of one page as Scrapy does, skipping the steps that would change nothing.

Scrapy joins each link to the base URL, escapes it, and joins it to the response's URL. A *plain*
URL is one that comes through all three untouched in every supported Python and w3lib: HTTP or
HTTPS, a host already in normal form, a path, and no character or empty part that some version
rewrites. Plain URLs are put together here. All others go through the real functions.
"""

from __future__ import annotations

import re
import string
from functools import lru_cache
from typing import Any
from urllib.parse import urljoin, urlparse

from w3lib.url import canonicalize_url, safe_url_string

# No ";" in a path, because some versions of urljoin drop a trailing one.
PATH_CHARACTERS = string.ascii_letters + string.digits + "-._~!$&()*+,=:@%"
QUERY_CHARACTERS = PATH_CHARACTERS + ";/?"

# The length limits also bound the keys of the cache of origins.
_ORIGIN = r"https?://[a-z0-9.-]{1,253}(?::[0-9]{1,5})?"
# w3lib reads "%2e" as a dot when it removes "." and ".." segments.
_SEGMENT = rf"(?!\.|%2[eE])[{re.escape(PATH_CHARACTERS)}]+"
_QUERY = rf"[{re.escape(QUERY_CHARACTERS)}]+"

_match_origin = re.compile(rf"{_ORIGIN}(?=[/?#]|\Z)").match
_match_address = re.compile(rf"({_ORIGIN})((?:/{_SEGMENT})+/?|/)(?:\?{_QUERY})?").fullmatch
_match_fragment = re.compile(_QUERY).fullmatch
# A colon in the first segment may end a scheme, and a bare query keeps the base's file name.
_match_relative = re.compile(r"((?:\.\.?/)*)[^:/?]+(?![^/?])").match
_match_canonical = re.compile(
    rf"({_ORIGIN})(?:(?:/[\w-][\w.-]*)+/?|/)(?:\?[\w-]+=[\w.-]+)?", re.ASCII
).fullmatch

_MAX_ENCODING_LENGTH = 40


@lru_cache(maxsize=4096)
def _is_normal_origin(origin: str) -> bool:
    # Rules for hosts (IPv4 forms, punycode, ports) change between w3lib versions, so ask it.
    url = origin + "/"
    try:
        return safe_url_string(url) == url
    except ValueError:
        return False


@lru_cache(maxsize=64)
def _keeps_ascii(encoding: str) -> bool:
    # Queries and fragments are escaped in the page's encoding, which may be UTF-16 or EBCDIC.
    try:
        return QUERY_CHARACTERS.encode(encoding) == QUERY_CHARACTERS.encode("ascii")
    except (LookupError, ValueError):
        return False


def is_plain(url: str, encoding: str) -> bool:
    """Whether ``Request(url, encoding=encoding)`` leaves the URL as it is."""
    address, mark, fragment = url.partition("#")
    if not _is_plain_address(address) or (mark and not _match_fragment(fragment)):
        return False
    return len(encoding) <= _MAX_ENCODING_LENGTH and _keeps_ascii(encoding)


def _is_plain_address(address: str) -> bool:
    match = _match_address(address)
    return match is not None and _is_normal_origin(match[1])


def host_if_canonical(address: str) -> str | None:
    """The host of an address so simple that ``canonicalize_url`` is sure to leave it as it is."""
    match = _match_canonical(address)
    return _host_if_canonical(match[1]) if match else None


@lru_cache(maxsize=4096)
def _host_if_canonical(origin: str) -> str | None:
    url = origin + "/"
    try:
        parts = urlparse(url)
        return parts.hostname if parts.port != 0 and canonicalize_url(url) == url else None
    except ValueError:
        return None


class Unescapable(Exception):
    """w3lib rejects the URL, which Scrapy logs and skips."""


class PageUrls:
    """Resolves the links of one page. Its memos last for one extraction, in one thread."""

    def __init__(self, origin: str, base_url: str, response_url: str, encoding: str) -> None:
        self.base_url = base_url
        self.response_url = response_url
        self.encoding = encoding
        #: The origin and path of each plain address, which is a URL without its fragment.
        self.parts: dict[str, tuple[str, str]] = {}
        self._origin = origin
        self._scheme = origin[: origin.index("/")]
        self._addresses: dict[str, str] = {}
        self._folders: dict[str, str] = {}

    @classmethod
    def for_page(cls, base_url: str, response_url: str, encoding: str) -> PageUrls | None:
        """Return None for a page on which even plain URLs might be changed or rejected."""
        origin = _match_origin(base_url)
        if (
            origin
            and _match_origin(response_url)
            and len(encoding) <= _MAX_ENCODING_LENGTH
            and _keeps_ascii(encoding)
        ):
            return cls(origin[0], base_url, response_url, encoding)
        return None

    def join_plain(self, value: str) -> str:
        """Return ``urljoin(base_url, value)`` if that is known to be plain, or else ""."""
        reference, mark, fragment = value.partition("#")
        if not value or (mark and not _match_fragment(fragment)):
            return ""
        address = self._addresses.get(reference)
        if address is None:
            address = self._guess_address(reference)
            if not self._is_plain_address(address):
                address = ""
            self._addresses[reference] = address
        return f"{address}#{fragment}" if mark and address else address

    def finish(self, url: Any) -> str:
        """Escape a joined URL, or whatever ``process_value`` made of it, and make it absolute."""
        if type(url) is str and self._is_plain(url):
            return url
        try:
            escaped = safe_url_string(url, encoding=self.encoding)
        except ValueError:
            raise Unescapable from None
        return escaped if self._is_plain(escaped) else urljoin(self.response_url, escaped)

    def _guess_address(self, reference: str) -> str:
        """Join by concatenation, which is right whenever the result turns out to be plain."""
        if reference.startswith(("https://", "http://")):
            return reference
        if not reference:
            return self.base_url.partition("#")[0]
        if reference[0] == "/":
            return (self._scheme if reference[1:2] == "/" else self._origin) + reference
        relative = _match_relative(reference)
        if not relative:
            return ""
        dots = relative[1]
        folder = self._folders.get(dots)
        if folder is None:
            folder = self._folders[dots] = urljoin(self.base_url, dots + "x")[:-1]
        return folder + reference[len(dots) :]

    def _is_plain(self, url: str) -> bool:
        address, mark, fragment = url.partition("#")
        return self._is_plain_address(address) and not (mark and not _match_fragment(fragment))

    def _is_plain_address(self, address: str) -> bool:
        if address in self.parts:
            return True
        match = _match_address(address)
        if match and _is_normal_origin(match[1]):
            self.parts[address] = match[1], match[2]
            return True
        return False
