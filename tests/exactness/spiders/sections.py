"""Ways to a spider's state that lead through another module."""


def of(spider):
    return spider.for_module


def with_section(method):
    def wrapper(self):
        return method(self, self.crawler.spider.for_decorator)

    return wrapper
