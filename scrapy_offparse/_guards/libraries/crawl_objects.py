"""The objects that are the running crawl, which no worker may use."""

from scrapy.core.engine import ExecutionEngine
from scrapy.crawler import Crawler
from scrapy.signalmanager import SignalManager
from scrapy.statscollectors import StatsCollector

CLASSES = (Crawler, ExecutionEngine, SignalManager, StatsCollector)
