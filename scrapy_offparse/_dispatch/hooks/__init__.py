"""Where Scrapy hands a response over."""
