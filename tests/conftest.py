import os

import pytest

from tests.loopback import Site

# Scrapy's cookie middleware would download the public suffix list.
os.environ["TLDEXTRACT_PUBLIC_SUFFIX_LIST_URLS"] = ""

pytest.register_assert_rewrite("tests.crawling")


@pytest.fixture(scope="session")
def site():
    with Site() as running:
        yield running
