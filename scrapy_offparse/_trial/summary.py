"""Turn the replays into the result: what `--json` prints, and the report is drawn from."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from statistics import mean, median
from typing import Any

from scrapy_offparse._trial.compare import Difference, Variation
from scrapy_offparse._trial.model import (
    DOWNLOADS,
    FEEDS,
    LOGGING,
    OURS,
    POOLS,
    RULES,
    SCRAPY,
    STOCK,
    Options,
    ProjectState,
    Recorded,
    Replayed,
    Stay,
)
from scrapy_offparse._trial.stdin import NO_STDIN
from scrapy_offparse._trial.verdict import decide, lines_to_paste, speeds

_UPPER_BOUND = "The speeds are an upper bound: a real crawl also runs what was left out."


@dataclass
class Findings:
    options: Options
    project: ProjectState
    recorded: Recorded
    runs: dict[str, Replayed]
    # The stock replay that took one page at a time, so that each callback's cost is its own.
    serial: Replayed
    variation: Variation
    differences: dict[str, list[Difference]]
    order_matters: bool


def summarise(findings: Findings) -> dict[str, Any]:
    recorded, runs, variation = findings.recorded, findings.runs, findings.variation
    pages = runs[STOCK].pages.values()
    compared = [page for page in pages if page.callback not in variation.callbacks]
    kinds = Counter(output.kind for page in compared for output in page.outputs)
    verdict = decide(runs, recorded.pace, set(findings.differences), bool(kinds), findings.project)
    left_out = [each._asdict() for each in runs[STOCK].left_out]
    left_out += [
        {"kind": "extension", "name": name, "reason": "may store something"}
        for name in recorded.extensions_off
    ]
    if left_out and verdict.outcome != "differs":
        verdict = verdict._replace(message=f"{verdict.message} {_UPPER_BOUND}")
    return {
        "spider": findings.options.spider,
        "pages": recorded.pages,
        "bytes": recorded.size,
        "download_pages_per_second": recorded.pace and round(recorded.pace, 1),
        "runs": {mode: _run(run, runs[STOCK]) for mode, run in runs.items()},
        "callbacks": _callbacks(findings),
        "compared": {f"{kind}s": kinds[kind] for kind in ("item", "request", "error")},
        "differences": [_first(pool, found) for pool, found in findings.differences.items()],
        "varying_fields": [
            {"callback": callback, "kind": kind, "field": field}
            for callback, kind, field in sorted(variation.fields)
        ],
        "varying_callbacks": sorted(variation.callbacks),
        "notes": _notes(findings),
        "left_out": left_out,
        "verdict": {**verdict._asdict(), "upper_bound": bool(left_out)},
        "paste": lines_to_paste(verdict.pool, findings.project, findings.options.settings),
    }


def _run(run: Replayed, stock: Replayed) -> dict[str, Any]:
    figures: dict[str, Any] = dict.fromkeys(
        ("pages_per_second", "speedup", "reactor_cpu_ms_per_page", "worst_stall_ms", "warm_up_s")
    )
    if speeds(run) and run.first_lap:
        speed = median(speeds(run))
        reactor = sum(lap.reactor_seconds for lap in run.laps) / sum(lap.pages for lap in run.laps)
        figures.update(
            pages_per_second=round(speed, 1),
            speedup=round(speed / median(speeds(stock)), 2) if speeds(stock) else None,
            reactor_cpu_ms_per_page=round(1000 * reactor, 2),
            worst_stall_ms=round(1000 * max(lap.worst_stall for lap in run.laps), 1),
            warm_up_s=round(max(0.0, run.first_lap.seconds - run.first_lap.pages / speed), 2),
        )
    return {
        **figures,
        "peak_memory_mb": round(run.peak_memory / 2**20),
        "laps": len(run.laps),
        "other_load": round(run.other_load, 2),
        "stats": run.stats,
        "sifted_per_page": round(run.sifted_per_page, 1),
        "reactor_time": _reactor_time(run, figures["reactor_cpu_ms_per_page"]),
    }


def _reactor_time(run: Replayed, ms_per_page: float | None) -> list[dict[str, Any]]:
    if not run.shares or ms_per_page is None:
        return []
    others = (DOWNLOADS, RULES, FEEDS, LOGGING, SCRAPY, OURS)
    stages = [part for part in run.shares if part not in others and part.kind != "left_out"]
    rules = [RULES] if RULES in run.shares else []
    return [
        {
            **part._asdict(),
            "ms_per_page": round(ms_per_page * run.shares.get(part, 0), 3),
            **run.stays.get(part, Stay(0))._asdict(),
        }
        for part in (DOWNLOADS, *rules, *stages, *others[2:])
    ]


def _callbacks(findings: Findings) -> list[dict[str, Any]]:
    costs: dict[str, list[float]] = {}
    for page in findings.serial.pages.values():
        if page.cpu_seconds is not None:
            costs.setdefault(page.callback, []).append(page.cpu_seconds)
    return [
        {
            "callback": name,
            "calls": len(seconds),
            "cpu_ms_per_call": round(1000 * mean(seconds), 2),
            **{
                f"{pool}_pool": _placement(findings.runs[pool], name, mean(seconds))
                for pool in POOLS
            },
        }
        for name, seconds in sorted(costs.items(), key=lambda entry: -sum(entry[1]))
    ]


def _placement(run: Replayed, callback: str, seconds_each: float) -> dict[str, Any]:
    calls = sum(p.callback == callback and p.cpu_seconds is not None for p in run.pages.values())
    never_moved = {"reactor": calls, "thread": 0, "process": 0, "reason": None}
    row = run.placement.get(callback, never_moved)
    return {**row, "reactor_cpu_ms": round(1000 * seconds_each * row["reactor"], 2)}


def _first(pool: str, differences: list[Difference]) -> dict[str, Any]:
    first = differences[0]._asdict()
    del first["page"]
    return {"pool": pool, "pages": len({difference.page for difference in differences}), **first}


def _notes(findings: Findings) -> list[str]:
    stock = findings.runs[STOCK]
    called = [page for page in stock.pages.values() if page.cpu_seconds is not None]
    notes = [NO_STDIN] if findings.recorded.read_stdin else []
    if len(called) < findings.recorded.pages:
        notes.append(
            f"Offline, the spider asked for only {len(called)} of the "
            f"{findings.recorded.pages} pages that it had downloaded."
        )
    errors = [
        output.fields
        for page in called
        for output in page.outputs
        if output.kind == "error" and output.fields["(type)"] != "CloseSpider"
    ]
    if errors:
        notes.append(
            f"Under stock Scrapy, callbacks failed on {len(errors)} of {len(called)} pages, "
            f"first with {errors[0]['(type)']}: {errors[0]['message'][:200]}"
        )
    if findings.order_matters:
        notes.append(
            "The output depends on the order in which responses arrive, under stock Scrapy too. "
            "It was compared with what stock gives for the same order."
        )
    if stock.first_lap and stock.laps and stock.laps[-1].items < 0.9 * stock.first_lap.items:
        notes.append(
            "Fewer items get through when a page comes again, so the timed laps did less work "
            "than a real crawl. Take the speeds as rough."
        )
    if names := findings.recorded.extensions_off:
        notes.append(f"To keep an extension on, name it in -s EXTENSIONS: {', '.join(names)}.")
    return notes
