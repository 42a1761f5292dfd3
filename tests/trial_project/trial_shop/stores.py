"""Components that each leave a file in the working directory if a trial lets them run."""

from pathlib import Path


class Store:
    def __init__(self, *args, **kwargs):
        Path(f"{type(self).__name__}.stored").touch()


class Pipeline(Store):
    def process_item(self, item):
        return item


class Extension(Store):
    pass


class SharedScheduler(Store):
    pass


class SharedFilter(Store):
    pass


class Stats(Store):
    pass


class Addon:
    def update_settings(self, settings):
        settings["ITEM_PIPELINES"][Pipeline] = 1
        settings.set("JOBDIR", "job", priority="cmdline")
