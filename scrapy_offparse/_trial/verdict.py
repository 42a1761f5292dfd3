"""Turns the replays into the result: what `--json` prints, and the report drawn from that."""

from __future__ import annotations

import sys
import textwrap
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from scrapy_offparse._machine import usable_cpus
from scrapy_offparse._stats import printable
from scrapy_offparse._trial import model
from scrapy_offparse._trial.model import AUTO, DOWNLOAD, STOCK, THREAD, Crawled, Difference

# A replay only imitates the work of downloading, so less than this may be nothing in a real crawl.
_WORTHWHILE = 1.15
# Workers cost memory, so they have to be this much faster than the default pool.
_CLEARLY = 1.1
# With less of the reactor's time to take off it, no number of cores makes workers worth having.
_SMALL_SHARE = 1 / 3
# A download slower than this share of what stock can process was waiting on the site.
_WAITING = 1 / 3
# With this share of the CPUs taken by other programs, the clock says nothing about the crawl.
_CROWDED = 0.2
# With this share of the pages alone in the crawl, a pool has nothing to run beside them.
_MOSTLY = 0.75
# "process" sends every page that it can to a worker, as "auto" is made to in a trial.
_REPLAY_OF = {STOCK: STOCK, THREAD: THREAD, "process": AUTO, AUTO: AUTO}
_LABELS = {STOCK: "Stock Scrapy", THREAD: "Default pool", "process": "With workers"}
# The share of stock's time below which a part isn't worth a line.
_NEGLIGIBLE = 0.02


@dataclass
class Findings:
    spider: str
    runs: dict[str, Crawled]
    varying: set[tuple[str, str, str]] = field(default_factory=set)
    differences: dict[str, list[Difference]] = field(default_factory=dict)
    cores: int = field(default_factory=usable_cpus)

    def unexplained(self, stock: Crawled, pool: Crawled) -> list[Difference]:
        """Without what differs between two stock replays, and so says nothing about a pool."""
        # Where even the number of outputs varies, they are out of step, and so are the pages.
        unsteady = {callback for callback, _, field in self.varying if not field}
        found = (d for d in model.compare(stock, pool) if not (unsteady and d.kind == "page"))
        return [d for d in found if d.topic not in self.varying and d.callback not in unsteady]

    def as_json(self) -> dict[str, Any]:
        download, stock = self.runs[DOWNLOAD], self.runs[STOCK]
        unsteady = sorted({callback for callback, _, field in self.varying if not field})
        outcome, pool, message = self.verdict()
        if upper := bool(stock.left_out) and outcome != "differs":
            message += " The speeds are an upper bound: a real crawl also runs what was left out."
        pace = download.timing if len(download.calls) >= model.ENOUGH_PAGES else None
        return {
            "spider": self.spider,
            "pages": len(download.calls),
            "bytes": download.size,
            "download_pages_per_second": pace and round(1 / pace.elapsed, 1),
            "movable_share": round(self._share(), 2) if self._is_timed else None,
            "runs": {name: self._run(name) for name in _REPLAY_OF},
            "callbacks": self._callbacks(),
            "compared": {f"{kind}s": len(stock.all(kind)) for kind in ("item", "error")}
            | {"requests": stock.requests},
            "differences": [
                {"pool": name, "pages": len({each.url for each in found}), **found[0]._asdict()}
                for name, mode in _REPLAY_OF.items()
                if (found := self.differences.get(mode))
            ],
            "varying_fields": [
                {"callback": callback, "kind": kind, "field": field}
                for callback, kind, field in sorted(self.varying)
                if callback not in unsteady
            ],
            "varying_callbacks": unsteady,
            "notes": list(self._notes()),
            "left_out": stock.left_out,
            "verdict": {"outcome": outcome, "pool": pool, "message": message, "upper_bound": upper},
            "paste": download.paste[pool] if pool else [],
        }

    @property
    def _is_timed(self) -> bool:
        return all(self.runs[mode].timing for mode in _REPLAY_OF.values())

    @property
    def _goes_singly(self) -> bool:
        return self.runs[DOWNLOAD].alone > _MOSTLY * len(self.runs[DOWNLOAD].calls)

    def _timing(self, mode: str) -> Any:
        return self.runs[mode].timing

    def _network(self) -> float:
        """The reactor's CPU time for a page that the download had, and a replay lacks."""
        stock, live = self._timing(STOCK).parts, getattr(self._timing(DOWNLOAD), "parts", {})
        return max(0.0, float(live.get(model.DOWNLOADS, 0) - stock.get(model.DOWNLOADS, 0)))

    def _reactor(self, mode: str) -> float:
        return float(self._timing(mode).reactor_cpu + self._network())

    def _share(self) -> float:
        return max(0.0, 1 - min(map(self._reactor, (THREAD, AUTO))) / self._reactor(STOCK))

    def _seconds(self, name: str, cores: int | None = None) -> float:
        """For a page of a long crawl: on this machine, or with a worker for each of ``cores``."""
        mode, stock = _REPLAY_OF[name], self._timing(STOCK)
        timing, reactor = self._timing(mode), self._reactor(mode)
        workers, total = cores or self.runs[mode].workers, reactor + timing.other_cpu
        seconds = max(reactor, timing.other_cpu / workers, total / (cores or self.cores))
        if self._goes_singly and name == AUTO:  # it starts no worker then
            return self._seconds(THREAD, cores)
        if self._goes_singly:
            seconds = total
        # CPU time misses code that blocks the reactor. On a quiet machine, the clock shows it.
        if stock.other_load < _CROWDED and stock.elapsed - stock.idle > 1.5 * stock.reactor_cpu:
            seconds = max(seconds, timing.elapsed + self._network())
        # "auto" leaves its workers unused where they would lose.
        return min(seconds, self._seconds(THREAD, cores)) if name == AUTO else seconds

    def _gain(self, name: str, cores: int | None = None) -> float:
        return round(self._seconds(STOCK) / self._seconds(name, cores), 2)

    def verdict(self) -> tuple[str, str | None, str]:
        if any(self.differences.values()):
            advice = "Mark the callback above @on_reactor and try again."
            return "differs", None, f"The output differs, so don't use that pool yet. {advice}"
        if doubt := self._doubt():
            return "unclear", None, f"Can't tell: {doubt}."
        live = self.runs[DOWNLOAD].timing
        if live and live.idle + live.reactor_cpu > self._seconds(STOCK) / _WAITING:
            waits = "The limit is the site, the network or the politeness settings"
            return "no_gain", None, f"{waits}, so no pool will speed this crawl up."
        thread, auto = self._gain(THREAD), self._gain(AUTO)
        is_small = self._share() < _SMALL_SHARE
        pool, gain = (THREAD, thread) if is_small or auto < _CLEARLY * thread else (AUTO, auto)
        lead = "Little of this crawl can move, so workers won't pay. " * is_small
        if self._goes_singly:
            lead = "This crawl has few pages at a time, so workers won't pay. "
        name = 'The "auto" pool' if pool == AUTO else "The default pool"
        if gain < _WORTHWHILE:
            return "no_gain", None, f"{lead}Keep to the default pool, and expect {thread:.2f}x."
        speed = f"{gain:.2f} times stock's speed, while the site delivers pages that fast"
        return "helps", pool, f"{lead}{name} gives the same output at {speed}."

    def _doubt(self) -> str | None:
        stock, pages = self.runs[STOCK], len(self.runs[DOWNLOAD].calls)
        if not stock.requests and not any(page.outputs["item"] for page in stock.pages.values()):
            return "the spider gave no output to compare"
        if pages < model.ENOUGH_PAGES:
            return f"the sample is too small. It takes {model.ENOUGH_PAGES} pages"
        if not self._is_timed:
            return "the crawl closed before it could be timed"
        little = "the trial has seen too little of this crawl"
        for each in stock.left_out:
            if each["reason"].startswith(model.MAKES_REQUESTS):
                return f"{little}, since the downloads of {each['name']} were left out"
        if len(stock.calls) < pages / 2 and not stock.was_cut_short:
            return f"{little}, since most of its pages could not be replayed"
        return None

    def _run(self, name: str) -> dict[str, Any]:
        run = self.runs[_REPLAY_OF[name]]
        timing = self._timing(_REPLAY_OF[name]) if self._is_timed else None
        parts = Counter(
            dict.fromkeys(self._timing(STOCK).parts, 0) | timing.parts if timing else {}
        )
        parts.update({model.DOWNLOADS: self._network()} if timing else {})
        unmoved = {"pages_in_pool": 0, "reason": None, "way_out": None}
        sifted = run.stats.get("offparse/requests/sifted", 0)
        return {
            "pages_per_second": timing and round(1 / self._seconds(name), 1),
            "speedup": timing and self._gain(name),
            "projected_speedup": timing and {str(n): self._gain(name, n) for n in (4, 8, 16)},
            "reactor_cpu_ms_per_page": timing and round(1000 * self._reactor(_REPLAY_OF[name]), 2),
            "other_cpu_ms_per_page": timing and round(1000 * timing.other_cpu, 2),
            "worst_stall_ms": timing and round(1000 * timing.worst_stall, 1),
            "warm_up_s": timing and round(timing.warm_up, 2),
            "peak_memory_mb": timing and round(timing.memory / 2**20),
            "other_load": timing and round(timing.other_load, 2),
            "laps": int(bool(timing)),
            "stats": run.stats,
            "sifted_per_page": round(sifted / max(1, len(run.calls)), 1),
            "reactor_time": [
                {"kind": part[0], "name": part[1], "ms_per_page": round(1000 * seconds, 3)}
                | unmoved
                | run.stays.get(part[1], {})
                for part, seconds in parts.most_common()
            ],
        }

    def _callbacks(self) -> list[dict[str, Any]]:
        stock, rows = self.runs[STOCK], []
        for name, calls in Counter(stock.calls).items():
            each_page = stock.timing.parts.get(("callback", name), 0) if stock.timing else 0
            cost = 1000 * each_page * len(stock.calls) / calls
            row: dict[str, Any] = {"callback": name, "calls": calls}
            row["cpu_ms_per_call"] = round(cost, 2)
            for pool in (THREAD, "process", AUTO):
                unmoved = {"reactor": calls, "thread": 0, "process": 0, "reason": None}
                where = self.runs[_REPLAY_OF[pool]].placement.get(name, unmoved)
                row[f"{pool}_pool"] = {**where, "reactor_cpu_ms": round(cost * where["reactor"], 2)}
            rows.append(row)
        return sorted(rows, key=lambda row: -row["calls"] * row["cpu_ms_per_call"])

    def _notes(self) -> Iterator[str]:
        stock = self.runs[STOCK]
        if len(stock.calls) < len(self.runs[DOWNLOAD].calls):
            why = " to save time" * stock.was_cut_short
            yield f"Only {len(stock.calls)} of the pages were replayed{why}."
        if errors := stock.all("error"):
            yield f"Stock Scrapy had {len(errors)} errors, first {errors[0]['message'][:200]}"


def show(result: dict[str, Any]) -> None:
    lines = [] if result["movable_share"] is None else [*_speeds(result), *_parts(result["runs"])]
    lines += [*_comparison(result), *result["notes"], "", result["verdict"]["message"]]
    if result["verdict"]["pool"]:
        lines += ["", *(result["paste"] or ["The project is set up for it already."])]
    for line in map(printable, lines):
        print(line.encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding))


def _speeds(result: dict[str, Any]) -> Iterator[str]:
    share = result["movable_share"]
    yield f"{result['spider']}: {share:.0%} of the reactor's CPU time can move off it."
    yield from ("", "                Speed  Pages/s  Worst stall    Memory")
    row = "{:14}{speedup:6.2f}x{pages_per_second:9}{worst_stall_ms:10} ms{peak_memory_mb:7} MB"
    for mode, label in _LABELS.items():
        yield row.format(label, **result["runs"][mode])
    gains = result["runs"][AUTO]["projected_speedup"].items()
    yield 'A projection for "auto": ' + ", ".join(f"{x:.1f}x on {n} cores" for n, x in gains)


def _parts(runs: dict[str, Any]) -> Iterator[str]:
    before, after = ({r["name"]: r for r in runs[m]["reactor_time"]} for m in (STOCK, AUTO))
    least = _NEGLIGIBLE * runs[STOCK]["reactor_cpu_ms_per_page"]
    yield from ("", f"{'Reactor CPU for a page, in ms':40}    Stock  With workers")
    for name, row in (before | after).items():
        costs = [rows[name]["ms_per_page"] if name in rows else 0 for rows in (before, after)]
        if max(costs) >= least:
            yield f"{name:40}{costs[0]:9.2f}{costs[1]:14.2f}"
        if row["reason"] and costs[1] >= least:
            stays = "Partly stays" if row["pages_in_pool"] else "Stays"
            text = f"{stays}: it {row['reason']}. {row['way_out']}"
            yield from (f"    {line}" for line in textwrap.wrap(text, 76))
    yield ""


def _comparison(result: dict[str, Any]) -> Iterator[str]:
    for each in result["left_out"]:
        yield "Left out: {name} {reason}.".format(**each)
    fields = ["{field} in {kind}s of {callback}".format(**f) for f in result["varying_fields"]]
    for name in fields + result["varying_callbacks"]:
        yield f"Not compared, since it differs between two stock runs: {name}."
    if not result["differences"]:
        yield "Same output: {items} items, {requests} requests.".format_map(result["compared"])
    for each in (each for each in result["differences"] if each["pool"] != "process"):
        yield "Output differs in the {pool} pool on {pages} pages, first {url}".format(**each)
        yield "  " + ", ".join(filter(None, (each["callback"], each["kind"], each["field"])))
        for side in ("stock", "offloaded"):
            yield f"  {side + ':':10} {(each[side] or '(nothing)')[:300]}"
