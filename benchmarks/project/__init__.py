"""The rest of a project, beside its spiders, as written for stock Scrapy."""
