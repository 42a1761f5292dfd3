from contextlib import contextmanager

from scrapy.http import TextResponse
from scrapy.linkextractors import LinkExtractor

from scrapy_offparse._links import quick


@contextmanager
def shortcuts():
    """As in a worker, for a while."""
    before = {cls: dict(vars(cls)) for cls in (LinkExtractor, TextResponse)}
    quick.install()
    try:
        yield
    finally:
        for cls, members in before.items():
            for name in [name for name in members if vars(cls)[name] is not members[name]]:
                setattr(cls, name, members[name])
