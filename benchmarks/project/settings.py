"""The settings of each project. They hold for stock Scrapy as for us."""

from benchmarks.runner import FOLDER

STAMPED = {"SPIDER_MIDDLEWARES": {"benchmarks.project.middlewares.StampMiddleware": 543}}

FILTERED = {
    "SPIDER_MIDDLEWARES": {"benchmarks.project.middlewares.SkipMiddleware": 543},
    # The last is for the generated site.
    "SKIP_URLS": [r"/whatsnew/", r"/(bugs|copyright|license)\.html", r"/module\d*7\.html"],
}

ARTICLES = {
    "ITEM_PIPELINES": {
        "benchmarks.project.pipelines.ExtractTextPipeline": 100,
        "benchmarks.project.pipelines.SQLitePipeline": 800,
    },
    "SQLITE_DATABASE": f"{FOLDER}/articles.sqlite",
}

LISTINGS = {
    "ITEM_PIPELINES": {
        "benchmarks.project.pipelines.CleanPipeline": 100,
        "benchmarks.project.pipelines.CountPipeline": 200,
        "benchmarks.project.pipelines.DuplicatesPipeline": 300,
        "benchmarks.project.pipelines.SQLitePipeline": 800,
    },
    "SQLITE_DATABASE": f"{FOLDER}/offers.sqlite",
    "FEEDS": {
        f"{FOLDER}/offers.jsonl": {"format": "jsonlines"},
        f"{FOLDER}/offers.csv": {"format": "csv"},
    },
    "FEED_MODE": "append",
    "DEFAULT_DROPITEM_LOG_LEVEL": "INFO",
}
