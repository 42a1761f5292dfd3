"""Writes the hook or the pipeline that visits a case's state once the callback has yielded."""

from dataclasses import replace

from tests.fuzz.access import block, lines, outside_class, visit
from tests.fuzz.homes import HOMES

PLANNED_ERROR = "is out of stock"
MERGED = """
class {name}({bases}):
    @classmethod
    def from_crawler(cls, crawler):
        stage = cls()
        stage.crawler = crawler
        return stage

    def visit(self, item):
        shop = item.get("shop") if type(item) is dict else None
        return getattr(self, f"visit_{{shop}}", lambda item: item)(item)
"""
ENTRIES = {
    "Hook": """
    async def process_spider_output(self, response, result):
        async for output in result:
            if (output := self.visit(output)) is not None:
                yield output
""",
    "Pipeline": """
    def process_item(self, item):
        return self.visit(item)
""",
}
SETTINGS = {"Hook": "SPIDER_MIDDLEWARES", "Pipeline": "ITEM_PIPELINES"}


def stage_class(case):
    stage = case.stage
    if not stage:
        return ""
    # Its own attribute has the name of the spider's.
    own = replace(case, home=HOMES["spider"], two_names=False)
    drop = "return None" if stage.kind == "Hook" else "raise scrapy.exceptions.DropItem(repr(got))"
    error = f'raise ValueError(f"{{got!r}} {PLANNED_ERROR}")'
    method = block(
        "def visit_$n(self, item):",
        'spider, page = self.crawler.spider, item["page"]\nkey = "abc"[page % 3]',
        "spider.order_$n.append(page)",
        visit(own) if stage.has_own_state else outside_class(visit(case)),
        'spider.logger.info("shop_$n then got %r on page %d", got, page)' * case.logs,
        'self.crawler.stats.inc_value("shop_$n/pages", 100)' * case.logs,
        block(f"if page == {stage.dropped_page}:", drop),
        block(f"if page == {stage.failing_page}:", error),
        'return {**item, "then": got}' if stage.copies else 'item["then"] = got\nreturn item',
    )
    init = block("def __init__(self):", "super().__init__()", "self.value_$n = $first")
    return block(f"class {stage.kind}$n:", f"{init}\n\n{method}")


def merged(cases):
    """The code of one hook and one pipeline for all cases, if any has one."""
    parts = []
    for name, entry in ENTRIES.items():
        if seeds := [case.seed for case in cases if case.stage and case.stage.kind == name]:
            parts += [f"from shop_{seed} import {name}{seed}" for seed in seeds]
            bases = ", ".join(f"{name}{seed}" for seed in seeds)
            parts.append(MERGED.format(name=name, bases=bases) + entry)
    return lines(*parts)


def settings_for(cases):
    kinds = {case.stage.kind for case in cases if case.stage}
    return {SETTINGS[kind]: {f"merged.{kind}": 543} for kind in kinds}
