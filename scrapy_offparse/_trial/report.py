"""Print a trial's result for people."""

from __future__ import annotations

import textwrap
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from scrapy_offparse._trial.model import AUTO, PLACES, POOLS, STOCK

_MODES = {
    "stock": "Stock Scrapy",
    "thread": "Thread pool",
    "process": "Process pool",
    "auto": "Auto pool",
}
_EXCERPT = 160
_NAME_WIDTH = 28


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
    block = "#" if console.options.ascii_only or console.legacy_windows else "\N{FULL BLOCK}"
    lines = [*_bars(result, console.width, block), *_reasons(result, console.width)]
    for line in [*lines, *_left_out(result, console.width), *_comparison(result), *result["notes"]]:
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


def _bars(result: dict[str, Any], width: int, block: str) -> list[str]:
    pool = result["verdict"]["pool"] or AUTO
    before, after = (
        {row["name"]: row for row in result["runs"][mode]["reactor_time"]} for mode in (STOCK, pool)
    )
    if not before or not after:
        return []
    rows = before | after
    name_width = min(_NAME_WIDTH, max(map(len, rows)))
    room = max(4, (min(width, 100) - name_width) // 2 - 9)
    longest = max(row["ms_per_page"] for row in (*before.values(), *after.values())) or 1

    def bar(row: dict[str, Any] | None) -> str:
        cost = row["ms_per_page"] if row else 0
        return f" {cost:7.2f} {block * round(room * cost / longest):{room}}"

    lines = ["Where the reactor's time goes, in ms for each page:"]
    lines.append(f"{'':{name_width}}    {_MODES[STOCK]:{room + 9}}{_MODES[pool]}")
    for name, row in rows.items():
        label = name if len(name) <= name_width else name.rpartition(".")[2][:name_width]
        lines.append(f"{label:{name_width}}{bar(before.get(name))}{bar(after.get(name))}".rstrip())
        if row["reason"]:
            stays = "Partly stays" if row["pages_in_pool"] else "Stays"
            lines += _wrap(f"{stays}: it {row['reason']}. {row['way_out']}", width, "    ", "    ")
    if sifted := result["runs"][pool]["sifted_per_page"]:
        lines.append(f"Sifting spares the reactor {sifted:,.1f} requests a page.")
    return [*lines, ""]


def _left_out(result: dict[str, Any], width: int) -> list[str]:
    lines = [
        line
        for each in result["left_out"]
        for line in _wrap(f"{each['name']} {each['reason']}", width, "  ", "    ")
    ]
    return ["Left out of the trial, so that nothing is stored:", *lines, ""] if lines else []


def _wrap(text: str, width: int, first: str, indent: str) -> list[str]:
    return textwrap.wrap(
        printable(text, keep=""),
        width,
        initial_indent=first,
        subsequent_indent=indent,
        # A terminal makes a link of file:line only if it is in one piece.
        break_long_words=False,
        break_on_hyphens=False,
    )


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
            details += _wrap(f"{name} {placement['reason'] or ''}", width, cost, " " * 12)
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
