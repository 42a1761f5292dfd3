"""The `scrapy offparse` command. Imported only when it runs."""
