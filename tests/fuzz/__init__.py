"""Generated spiders that keep state, compared with stock Scrapy: python -m tests.fuzz --help

cases      draws one spider's traits from a seed, out of homes (where state lives) and kinds
source     writes a case as Python, with access spelling its reads and writes
stages     writes its output hook or its pipeline, if it has one
batch      merges cases into one spider, and crawls with us and then with stock Scrapy
runner     is one such crawl; under stock, turns makes it repeat the order that we took
compare    finds and describes the differences
"""
