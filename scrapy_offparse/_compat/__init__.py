"""Every private name of Scrapy, parsel and lxml that we use."""
