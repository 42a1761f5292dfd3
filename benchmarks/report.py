"""Turns the runs of a workload into medians, ratios and verdicts, and prints them."""

from statistics import median

from benchmarks.configs import CONFIGS
from benchmarks.console import print_table, verdict, with_range
from benchmarks.runner import MEMORY
from benchmarks.workloads import Target

# Each compares the medians of one configuration with those of another.
RATIOS = {
    "speed": lambda ours, other: ours["speed"] / other["speed"],
    "memory": lambda ours, other: ours["memory"] / other["memory"],
    "reactor_cpu": lambda ours, other: ours["cpu_per_page"] / other["cpu_per_page"],
    "total_cpu": lambda ours, other: ours["total_cpu"] / other["total_cpu"],
    "p99_lag": lambda ours, other: other["p99_lag"] / ours["p99_lag"],
    "worst_lag": lambda ours, other: other["worst_lag"] / ours["worst_lag"],
    "ceiling": lambda ours, other: other["cpu_per_page"] / ours["cpu_per_page"],
}

PLACES = ("trees/built", "callbacks/process", "callbacks/thread", "callbacks/reactor")

# A peer has no reactor to measure.
_PEER_RATIOS = ("speed", "memory", "total_cpu")

LEGEND = f"""\
Medians, with the lowest and highest run in brackets. Start-up is included; imports are not.
Total CPU: of the crawl and its workers. Reactor: CPU of that thread, per page. Ceiling: stock's
reactor CPU divided by this one, a projection of the speed with cores to spare. Lag: how late a 5 ms
timer fired, and how many times shorter than stock's.
Memory: the peak {MEMORY} of the crawl and its workers, sampled.
Work: trees built in threads / callbacks run in processes / in threads / on the reactor."""

_TARGET_WORDING = {
    "speed": "speed at least {bound}x {against}'s",
    "memory": "memory at most {bound:.3g}x {against}'s",
    "reactor_cpu": "reactor CPU at most {bound:.3g}x {against}'s",
    "worst_lag": "worst stall at least {bound}x shorter than {against}'s",
    "workers": "at most {bound} workers started in any run",
}
_UPPER_BOUNDS = ("memory", "reactor_cpu", "workers")


def speeds(runs: list[dict]) -> list[float]:
    return [run["pages"] / run["seconds"] for run in runs]


def summarise(runs_by_config: dict[str, list[dict]], targets: tuple[Target, ...]) -> dict:
    medians = {name: _medians(runs, CONFIGS[name].is_peer) for name, runs in runs_by_config.items()}
    return {
        "medians": medians,
        "ratios": {
            name: {
                metric: RATIOS[metric](ours, medians["stock"])
                for metric in (_PEER_RATIOS if CONFIGS[name].is_peer else RATIOS)
            }
            for name, ours in medians.items()
        },
        "targets": [
            _judge(target, medians)
            for target in targets
            if target.config in medians and target.against in medians
        ],
    }


def _medians(runs: list[dict], is_peer: bool) -> dict:
    common = {
        "speed": median(speeds(runs)),
        **{key: median(run[key] for run in runs) for key in ("seconds", "total_cpu", "memory")},
    }
    if is_peer:
        return common
    return {
        **common,
        "cpu_per_page": median(run["reactor_cpu"] / run["pages"] for run in runs),
        # The most, since one run that starts a worker is enough to miss that target.
        "workers": max(run["stats"].get("offparse/workers/started", 0) for run in runs),
        **{key: median(run[key] for run in runs) for key in ("p99_lag", "worst_lag")},
        **{
            place: median(run["stats"].get(f"offparse/{place}", 0) for run in runs)
            for place in PLACES
        },
    }


def _judge(target: Target, medians: dict) -> dict:
    ours, other = medians[target.config], medians[target.against]
    measured = ours["workers"] if target.metric == "workers" else RATIOS[target.metric](ours, other)
    met = measured <= target.bound if target.metric in _UPPER_BOUNDS else measured >= target.bound
    return {**vars(target), "measured": measured, "met": met}


def print_workload(name: str, result: dict) -> None:
    print(f"\n{name}: {result['description']} ({result['pages']} pages)")
    if result["runs"]:
        stock = result["runs"]["stock"][0]
        print(f"   {stock['pages']} pages, {stock['items']} items, {stock['errors']} errors")
        header = ["", "pages/s", "speed", "wall s", "total CPU s", "reactor ms", "ceiling"]
        rows = [_row(config, result) for config in result["runs"]]
        print_table([[*header, "p99 lag ms", "worst lag ms", "memory MB", "work"], *rows])
    for target in result["targets"]:
        aim = _TARGET_WORDING[target["metric"]].format(**target)
        unit = "" if target["metric"] == "workers" else "x"
        outcome = f"{target['measured']:.3g}{unit}, {verdict(target['met'])}"
        print(f"   target for {target['config']}, {aim}: {outcome}")
    for config, reason in result["skipped"].items():
        print(f"   skipped {config}: {reason}")
    for config, reason in result["failed"].items():
        print(f"   FAILED {config}: {reason}")


def _row(name: str, result: dict) -> list[str]:
    medians, ratios = result["medians"][name], result["ratios"][name]
    config = CONFIGS[name]
    return [
        name,
        with_range(speeds(result["runs"][name]), ".0f" if medians["speed"] >= 10 else ".2f"),
        f"{ratios['speed']:.2f}x",
        f"{medians['seconds']:.1f}",
        f"{medians['total_cpu']:.1f} ({ratios['total_cpu']:.2f}x)",
        *(["-"] * 4 if config.is_peer else _reactor_cells(medians, ratios, config.processes)),
        f"{medians['memory'] / 1e6:.0f} ({ratios['memory']:.2f}x)",
        "/".join(f"{medians[place]:.0f}" for place in PLACES) if config.offloads else "-",
    ]


def _reactor_cells(medians: dict, ratios: dict, processes: int) -> list[str]:
    return [
        f"{medians['cpu_per_page'] * 1000:.2f}",
        f"{ratios['ceiling']:.1f}x" if processes == 1 else "-",
        *(f"{medians[lag] * 1000:.0f} ({ratios[lag]:.1f}x)" for lag in ("p99_lag", "worst_lag")),
    ]
