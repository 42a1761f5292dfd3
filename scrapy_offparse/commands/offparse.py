"""`scrapy offparse`. Scrapy imports this module for every command, so it imports little."""

from __future__ import annotations

import argparse
import json
import signal
import sys
from contextlib import ExitStack

from scrapy.commands import ScrapyCommand
from scrapy.exceptions import UsageError
from scrapy.utils.conf import arglist_to_dict, feed_process_params_from_cli


class Command(ScrapyCommand):
    requires_project = False
    # Every crawl runs in a child process; one here would open the project's log file.
    requires_crawler_process = False

    def syntax(self) -> str:
        return "[options] <spider or spider's file>"

    def short_desc(self) -> str:
        return "Find out whether scrapy-offparse speeds a spider up, with the same output"

    def long_desc(self) -> str:
        return (
            "Download some pages once, replay them offline under stock Scrapy, with the "
            "default pool and with workers, and compare speed and output. It shows "
            "where the reactor's time goes. Pipelines that write or connect are left out and feeds "
            "are discarded, but callbacks and the spider's closed() run several times. "
            "The exit status is 1 if the output differs, and 2 if the trial could not run."
        )

    def add_options(self, parser: argparse.ArgumentParser) -> None:
        super().add_options(parser)
        parser.add_argument(
            "--pages",
            type=_page_count,
            default=100,
            metavar="N",
            help="download at most N pages (default: 100)",
        )
        parser.add_argument(
            "-a",
            dest="spargs",
            action="append",
            default=[],
            metavar="NAME=VALUE",
            help="set spider argument (may be repeated)",
        )
        parser.add_argument(
            "-o",
            "-O",
            dest="feeds",
            action="append",
            metavar="FILE",
            help="count the cost of this feed, without writing it (may be repeated)",
        )
        parser.add_argument("--json", action="store_true", help="print the result as JSON")

    def run(self, args: list[str], opts: argparse.Namespace) -> None:
        if unknown := [arg for arg in args if arg.startswith("-")]:
            raise UsageError(f"Unknown option {unknown[0]}")
        if len(args) != 1:
            raise UsageError("Name one spider. `scrapy list` shows them.")
        try:
            arguments = arglist_to_dict(opts.spargs)
        except ValueError:
            raise UsageError("Invalid -a value, use -a NAME=VALUE") from None
        settings = arglist_to_dict(opts.set)
        if opts.feeds:
            assert self.settings is not None
            settings["FEEDS"] = json.dumps(feed_process_params_from_cli(self.settings, opts.feeds))
        if opts.loglevel:
            settings["LOG_LEVEL"] = opts.loglevel

        from scrapy_offparse._stats import printable
        from scrapy_offparse._trial import session, verdict
        from scrapy_offparse._trial.model import CrawlSpec, TrialError

        print(
            "Callbacks and middlewares will run several times for each page, and the spider's "
            "closed() is called several times, with trial data. "
            "Pipelines that write or connect are left out, and feeds are discarded.",
            file=sys.stderr,
        )
        # Unwind on a kill or a closed terminal as on Ctrl-C, unless nohup has the signal ignored.
        for number in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
            if signal.getsignal(number) == signal.SIG_DFL:
                signal.signal(number, lambda received, _: sys.exit(128 + received))
        try:
            with ExitStack() as stack:
                log = sys.stderr if opts.loglevel else None
                if opts.logfile:
                    log = stack.enter_context(open(opts.logfile, "a", encoding="utf-8"))
                result = session.run(CrawlSpec(args[0], opts.pages, arguments, settings, {}), log)
        except (TrialError, OSError) as error:
            message = printable(str(error), keep="\n")
            print(f"scrapy offparse: {message}", file=sys.stderr)
            self.exitcode = 2
        except KeyboardInterrupt:
            print("scrapy offparse: interrupted", file=sys.stderr)
            self.exitcode = 130
        else:
            if opts.json:
                print(json.dumps(result, indent=2))
            else:
                verdict.show(result)
            self.exitcode = 1 if result["differences"] else 0


def _page_count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"needs a whole number above 0, not {text!r}")
    return int(text)
