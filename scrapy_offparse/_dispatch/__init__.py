"""The hand-off from Scrapy: decides where a callback runs, and runs it there."""
