BOT_NAME = "example"
SPIDER_MODULES = ["example.spiders"]
NEWSPIDER_MODULE = "example.spiders"

# All that scrapy-offparse needs.
ADDONS = {"scrapy_offparse.Addon": 500}
OFFPARSE_POOL = "auto"

SPIDER_MIDDLEWARES = {"example.middlewares.SiteMiddleware": 543}
ITEM_PIPELINES = {
    "example.pipelines.CleanPipeline": 100,
    "example.pipelines.DuplicatesPipeline": 200,
    "example.pipelines.SQLitePipeline": 800,
}
SQLITE_DATABASE = "items.sqlite"

# Serves http://shop.example/ from this process. Leave it out of your own project.
DOWNLOADER_MIDDLEWARES = {"example.demo_site.DemoSiteMiddleware": 740}

ROBOTSTXT_OBEY = True
CONCURRENT_REQUESTS_PER_DOMAIN = 16
FEED_EXPORT_ENCODING = "utf-8"
FEED_MODE = "append"
LOG_LEVEL = "INFO"

TELNETCONSOLE_ENABLED = False
REMOTE_CONTROL_ENABLED = False
