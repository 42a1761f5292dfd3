"""Print a trial's result for people."""

from __future__ import annotations

import textwrap
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from scrapy_offparse._trial.model import PLACES, POOLS

_MODES = {
    "stock": "Stock Scrapy",
    "thread": "Thread pool",
    "process": "Process pool",
    "auto": "Auto pool",
}
_EXCERPT = 160


def printable(text: str, keep: str = "\n") -> str:
    """Spell out the characters that a terminal would act on."""
    return "".join(
        char if char.isprintable() or char in keep else char.encode("unicode_escape").decode()
        for char in text
    )


def show(result: dict[str, Any]) -> None:
    console = Console(markup=False, emoji=False, highlight=False)

    def say(text: str = "", style: str | None = None) -> None:
        text = (
            printable(text, keep="")
            .encode(console.encoding, "backslashreplace")
            .decode(console.encoding)
        )
        console.print(text, style=style, soft_wrap=True)

    pages = result["pages"]
    size = result["bytes"] / pages / 1000
    say(f"{result['spider']}: {_count(pages, 'page')}, {size:,.1f} KB on average", "bold")
    say()
    console.print(_runs(result["runs"]))
    say()
    console.print(_callbacks(result["callbacks"]))
    say()
    for line in [*_reasons(result, console.width), *_comparison(result), *result["notes"]]:
        say(line)
    say()
    verdict = result["verdict"]
    say(verdict["message"], {"helps": "green", "differs": "red"}.get(verdict["outcome"], "yellow"))
    if verdict["pool"]:
        say("To turn it on:" if result["paste"] else "The project is set up for it already.")
    if result["paste"]:
        say()
        for line in result["paste"]:
            say(line)


def _table(first: str, *others: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    table.add_column(first, overflow="fold")
    for header in others:
        table.add_column(header, justify="right", overflow="fold")
    return table


def _runs(runs: dict[str, Any]) -> Table:
    columns = {
        "Pages/s": ("pages_per_second", "{:,.0f}"),
        "Speed": ("speedup", "{:.2f}x"),
        "Reactor CPU\nper page": ("reactor_cpu_ms_per_page", "{:,.1f} ms"),
        "Worst\nstall": ("worst_stall_ms", "{:,.0f} ms"),
        "Peak\nmemory": ("peak_memory_mb", "{:,} MB"),
        "Warm-up": ("warm_up_s", "{:.1f} s"),
    }
    table = _table("", *columns)
    for mode, run in runs.items():
        cells = (
            "-" if run[key] is None else form.format(run[key]) for key, form in columns.values()
        )
        table.add_row(_MODES[mode], *cells)
    return table


def _callbacks(callbacks: list[dict[str, Any]]) -> Table:
    table = _table("Callback", "Calls", "CPU each", *(_MODES[pool] for pool in POOLS))
    for row in callbacks:
        table.add_row(
            # Without the spider's class, which is the same in every row.
            printable(row["callback"].split(".", 1)[-1]),
            str(row["calls"]),
            f"{row['cpu_ms_per_call']:,.1f} ms",
            *(_where(row[f"{pool}_pool"]) for pool in POOLS),
        )
    return table


def _where(placement: dict[str, Any]) -> str:
    places = [place for place in reversed(PLACES) if placement[place]]
    return "\n".join(f"{placement[place]} {place}" for place in places)


def _reasons(result: dict[str, Any], width: int) -> list[str]:
    lines = []
    for pool in POOLS:
        trees = result["runs"][pool]["stats"].get("offparse/trees/built", 0)
        details = [f"  {_count(trees, 'tree')} built in threads"] if trees else []
        placements = [(row["callback"], row[f"{pool}_pool"]) for row in result["callbacks"]]
        for name, placement in sorted(placements, key=lambda entry: -entry[1]["reactor_cpu_ms"]):
            if not placement["reactor"]:
                continue
            cost = f"{placement['reactor_cpu_ms']:8,.1f} ms on the reactor: "
            details += textwrap.wrap(
                printable(f"{name} {placement['reason'] or ''}", keep=""),
                width,
                initial_indent=cost,
                subsequent_indent=" " * 12,
                # A terminal makes a link of file:line only if it is in one piece.
                break_long_words=False,
                break_on_hyphens=False,
            )
        if details:
            lines += [f"{_MODES[pool]}:", *details]
    return [*lines, ""] if lines else []


def _comparison(result: dict[str, Any]) -> list[str]:
    lines = []
    compared = result["compared"]
    same = [p for p in POOLS if all(d["pool"] != p for d in result["differences"])]
    if same and any(compared.values()):
        some = f"the {' and '.join(same)} pool{'s' if len(same) > 1 else ''}"
        where = "every pool" if len(same) == len(POOLS) else some
        lines.append(
            f"Output equals stock's in {where}: {_count(compared['items'], 'item')} and "
            f"{_count(compared['requests'], 'request')}."
        )
    for difference in result["differences"]:
        lines += _difference(difference)
    if fields := result["varying_fields"]:
        lines.append("Left out, because they differ between two stock runs:")
        lines += [f"  {f['field']} in {f['kind']}s from {f['callback']}" for f in fields]
    lines += [
        f"{name} was left out: how much it yields differs between two stock runs."
        for name in result["varying_callbacks"]
    ]
    return lines


def _difference(difference: dict[str, Any]) -> list[str]:
    what = difference["callback"]
    if difference["position"]:
        what += f", output {difference['position']} ({difference['kind']})"
    if difference["field"]:
        what += f", field {difference['field']}"
    values = [difference[side] or "(nothing)" for side in ("stock", "offloaded")]
    parting = (at for at, pair in enumerate(zip(*values, strict=False)) if pair[0] != pair[1])
    start = max(0, next(parting, min(map(len, values))) - _EXCERPT // 2)
    stock, offloaded = (_excerpt(value, start) for value in values)
    return [
        f"Output differs in the {difference['pool']} pool on "
        f"{_count(difference['pages'], 'page')}. The first difference:",
        f"  {difference['url']}",
        f"  {what}",
        f"  stock:   {stock}",
        f"  {difference['pool'] + ':':8} {offloaded}",
    ]


def _excerpt(text: str, start: int) -> str:
    end = start + _EXCERPT
    return ("..." if start else "") + text[start:end] + ("..." if len(text) > end else "")


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
