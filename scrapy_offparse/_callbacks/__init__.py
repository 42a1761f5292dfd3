"""Takes callbacks over from Scrapy. `pages` tells a page's story."""
