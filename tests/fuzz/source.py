"""Writes a case as the modules of an ordinary spider.

Its hooks call super() and its attributes end in its seed, so that many can be the bases of one.
"""

import re

from tests.fuzz import stages
from tests.fuzz.access import block, lines, outside_class, routed, spell
from tests.fuzz.homes import MID_CRAWL
from tests.fuzz.stages import PLANNED_ERROR

LAST_PAGE, INDEX_PAGE, CHANGE_PAGE = 20, 98, 99
LIBRARIES = (
    *("collections", "dataclasses", "decimal", "enum", "functools", "importlib", "json"),
    *("logging", "os", "re", "sys", "time", "itemadapter", "itemloaders.processors", "scrapy"),
    *("mimetypes", "string", "textwrap"),
)
HEADING = """title = response.css("h1::text").get()
page = int(title.split()[1])
key = "abc"[page % 3]"""
# Long enough for the other worker to start a job on the same state.
PAUSE = "sum(range(200_000))"
MERGED = """
class Merged({bases}):
    name = "merged"

    def closed(self, reason):
        self.final = {{seed: getattr(self, f"report_{{seed}}")() for seed in {seeds}}}
"""


def modules(case):
    """The source of each module, by name."""
    home, kind = case.home, case.kind
    in_callback, in_class, in_module = routed(case, _extra(case))
    members = _spaced(
        'name = "shop_$n"',
        home.members,
        *(_init(case), _from_crawler(case), _start(case), _setter(case)),
        *(_callback(case, in_callback), in_class, _last_request(case), _report(case)),
    )
    main = _spaced(
        (kind.module and "from helpers_$n import " + re.search(r"class (\w+)", kind.module)[1]),
        home.module,
        in_module,
        _decorator(case, in_callback),
        block(f"class Shop$n({home.base}):", members),
        stages.stage_class(case),
    )
    first = kind.later if case.when == "import" else kind.first

    def finish(code, *own_modules):
        code = _with_imports(code.replace("$first", first), *own_modules)
        return code.replace("$n", str(case.seed))

    sources = {f"shop_{case.seed}": finish(main, "helpers_$n")}
    if helpers := _spaced(kind.module, home.helpers):
        sources[f"helpers_{case.seed}"] = finish(helpers)
    return sources


def merged(cases, with_mixin):
    seeds = [case.seed for case in cases]
    imports = [f"from shop_{seed} import Shop{seed}" for seed in seeds]
    bases = [f"Shop{seed}" for seed in seeds]
    if with_mixin:
        imports.append("from scrapy_offparse import OffloadSpider")
        bases.insert(0, "OffloadSpider")
    return lines(
        *imports, stages.merged(cases), MERGED.format(bases=", ".join(bases), seeds=list(seeds))
    )


def _spaced(*parts):
    return "\n\n".join(part.strip("\n") for part in parts if part)


def _with_imports(code, *more):
    names = [name for name in (*LIBRARIES, *more) if re.search(rf"\b{re.escape(name)}\.", code)]
    return _spaced(lines(*(f"import {name}" for name in names)), code) + "\n"


def _extra(case):
    return ", box" if case.home.carrier.startswith("cb_kwargs") else ""


def _mark(case, page="page"):
    return f"self.order_$n.append({page})" if case.ordered else ""


def _set_at(case, *times):
    return spell(case.setter, case.home) if case.when in times else ""


def _request(page, callback, carrier=""):
    url = f'f"{{self.site}}/page/{page}?shop=$n"'
    return f"scrapy.Request({url}, self.{callback}_$n{carrier and ', ' + carrier})"


def _init(case):
    return block(
        "def __init__(self, *args, **kwargs):",
        "super().__init__(*args, **kwargs)",
        "self.order_$n = []" if case.ordered else "",
        case.home.init,
        _set_at(case, "__init__"),
    )


def _from_crawler(case):
    body = outside_class(_set_at(case, "from_crawler"))
    if case.when in ("spider_opened", "response_received", "item_scraped"):
        body = f"crawler.signals.connect(spider.on_signal_$n, scrapy.signals.{case.when})"
    return body and block(
        "@classmethod\ndef from_crawler(cls, crawler, *args, **kwargs):",
        "spider = super().from_crawler(crawler, *args, **kwargs)",
        body,
        "return spider",
    )


def _start(case):
    requests = _requests(case)
    if case.when == "earlier callback":
        requests = f"yield {_request(INDEX_PAGE, 'parse_index')}"
    return block(
        "async def start(self):",
        "async for request in super().start():\n    yield request",
        f"self.twin_$n = {case.home.get}" if case.two_names else "",
        "" if case.home.carrier else _set_at(case, "start"),
        requests,
    )


def _box(case):
    return 'box = {"value_$n": $first}' if case.home.carrier else ""


def _last_request(case):
    request = _request(LAST_PAGE, "parse", case.home.carrier)
    return block("def last_request_$n(self):", _box(case), f"return {request}")


def _requests(case):
    home, box = case.home, _box(case)
    change = f"if page == 2:\n    yield {_request(CHANGE_PAGE, 'parse_change', home.carrier)}"
    loop = block(
        f"for page in range({case.pages}):",
        "" if home.shared else box,
        f"yield {_request('{page}', 'parse', home.carrier)}",
        change if case.when in MID_CRAWL else "",
    )
    return lines(box if home.shared else "", loop)


def _setter(case):
    """The methods that set the state once the spider is open."""
    change = spell(case.setter, case.home)
    if case.when == "spider_opened":
        return block("def on_signal_$n(self):", change)
    if case.when == "earlier callback":
        change = "" if case.home.carrier else change
        return block("def parse_index_$n(self, response):", change, _requests(case))
    if case.when not in MID_CRAWL:
        return ""
    head = f"def parse_change_$n(self, response{_extra(case)}):"
    change, item = lines(_mark(case, CHANGE_PAGE), change), 'yield {"changed": True}'
    if case.when == "sibling callback":
        return block(head, change, item)
    handler = block(
        "def on_signal_$n(self, response):",
        f'if not response.url.endswith("/{CHANGE_PAGE}?shop=$n"):\n    return',
        _extra(case) and 'box = response.cb_kwargs["box"]',
        change,
    )
    return _spaced(block(head, item), handler)


def _decorator(case, visit):
    if case.route != "decorator":
        return ""
    wrapper = block(
        f"@functools.wraps(callback)\ndef wrapper(self, response{_extra(case)}):",
        *(HEADING, _mark(case), visit, PAUSE),
        f"return callback(self, response{_extra(case)}, page=page, got=got)",
    )
    return block("def tracked(callback):", outside_class(wrapper), "return wrapper")


def _callback(case, visit):
    is_generator = "generator" in case.shape

    def give(output):
        return f"yield {output}" if is_generator else f"results.append({output})"

    head = f"{'async ' * ('async' in case.shape)}def parse_$n(self, response{_extra(case)}"
    if case.route == "decorator":
        head, body = f"@tracked\n{head}, *, page, got):", []
    else:
        head, body = f"{head}):", [HEADING, _mark(case)]
        if case.after_yield:
            # On the reactor, other callbacks can run during a yield.
            body += [give('{"title": title}'), _mark(case)]
        body += [visit, PAUSE]
    if case.logs:
        body.append('self.logger.info("shop_$n got %r on page %d", got, page)')
        body.append('self.crawler.stats.inc_value("shop_$n/pages")')
    if case.fails_if:
        error = f'raise ValueError(f"{{got!r}} {PLANNED_ERROR}")'
        body.append(block(f"if {case.fails_if}:", error))
    body += ["" if is_generator else "results = []", give('{"shop": $n, "page": page, "got": got}')]
    if case.yields_state:
        body.append(give(case.home.get))
    if case.follows:
        carrier = case.home.carrier
        carrier = "meta=response.meta" if carrier.startswith("meta") else carrier
        body.append(block("if page < 2:", give(_request("{page + 10}", "parse", carrier))))
    return block(head, *body, "" if is_generator else "return results")


def _report(case):
    values = [] if case.home.carrier else [case.home.get]
    if case.two_names:
        values += ["self.twin_$n", f"self.twin_$n is {case.home.get}"]
    if case.stage:
        find = "get_spider_middleware" if case.stage.kind == "Hook" else "get_item_pipeline"
        values.append(f"self.crawler.{find}({case.stage.kind}$n).value_$n")
    return block("def report_$n(self):", f"return [{', '.join(values)}]")
