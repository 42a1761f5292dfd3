"""Measurements of scrapy_offparse. Run them from the repository root.

python -m benchmarks          whole crawls, beside stock Scrapy and the alternatives
python -m benchmarks.links    FastLinkExtractor against LinkExtractor
python -m benchmarks.origin   parsing inline, in threads and in processes, without Scrapy
python -m benchmarks.cores    how busy 8 and 16 workers are kept, with callbacks that sleep
python -m benchmarks.workers  a worker's start time and private memory
python -m benchmarks.soak     long crawls, killed workers and very large pages
python -m benchmarks.chart    a chart of the results that the first command saves
"""

import os

# Nothing may leave loopback. Set here so that every command and every child process has them.
os.environ["TLDEXTRACT_PUBLIC_SUFFIX_LIST_URLS"] = ""
os.environ["no_proxy"] = "*"
