"""Every private name of Scrapy, parsel, lxml and Python that we use.

No module here touches one when it is imported. `parts` runs their self-tests.
"""
