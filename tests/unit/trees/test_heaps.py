import platform
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from lxml import etree

from scrapy_offparse._trees.heaps import Heaps
from tests.crawling import python

PAGE = b"<p>some <b>text</b></p>" * 200_000


def leave_a_hole():
    """What is made after a tree keeps the heap from shrinking when that tree is freed."""
    tree = etree.HTML(PAGE)
    later = [etree.HTML(PAGE[:100_000]) for _ in range(4)]
    del tree
    return later


def given_back(heaps):
    with ThreadPoolExecutor(1) as pool:
        later = pool.submit(leave_a_hole).result()
    before = psutil.Process().memory_info().rss
    heaps.trim()
    return later and before - psutil.Process().memory_info().rss


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other allocators need no help")
def test_memory_goes_back_after_a_large_page_alone(monkeypatch):
    monkeypatch.setattr("scrapy_offparse._tuning.TREE_LIFE", 600)
    heaps = Heaps()
    heaps.note_page(30_000)
    assert given_back(heaps) < len(PAGE)
    heaps.note_page(len(PAGE))
    assert given_back(heaps) > 4 * len(PAGE)


COUNTS_UNMERGED_BLOCKS = """
import ctypes
from lxml import etree
from scrapy_offparse._trees.heaps import Heaps

class Info(ctypes.Structure):
    _fields_ = [("arena", ctypes.c_int * 2), ("fast", ctypes.c_int), ("rest", ctypes.c_int * 7)]

mallinfo = ctypes.CDLL(None).mallinfo
mallinfo.restype = Info
for step in (int, Heaps):
    step()
    root = etree.HTML(b"<p>some text that is not short</p>" * 9000)
    del root[0][::2]
    print(mallinfo().fast)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other allocators need no help")
def test_a_freed_trees_blocks_are_not_left_to_be_merged_all_at_once():
    before, after = map(int, python("-c", COUNTS_UNMERGED_BLOCKS).stdout.split())
    if not before:
        pytest.skip("this glibc has no fast bins")
    assert after == 0
