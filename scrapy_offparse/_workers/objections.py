"""The last word on a finished job: would code on the reactor see its steps in another order?"""

from __future__ import annotations

import inspect
from collections.abc import Mapping

from scrapy.crawler import Crawler
from scrapy.utils.asyncio import is_asyncio_available

from scrapy_offparse._compat.output import Intake
from scrapy_offparse._guards.code.kinds import is_constant
from scrapy_offparse._guards.code.origins import namespace_of
from scrapy_offparse._guards.code.reach import Reach
from scrapy_offparse._guards.code.sites import WRITES
from scrapy_offparse._guards.output import log_readers
from scrapy_offparse._guards.output.observers import OF_EVERY_SPIDER, Observer, Observers
from scrapy_offparse._guards.state.places import SPIDER, Place, describe
from scrapy_offparse._reasons import Cause, Reason
from scrapy_offparse._workers.project import Plan
from scrapy_offparse._workers.wire.messages import Refused, Report

_READS_A_TREE = ("css", "xpath", "selector", "jmespath", "extract_links", "follow_all")
_READS_THE_STACK = frozenset({"_getframe", "currentframe", "f_back", "stack", "extract_stack"})
_FINDS_COMPONENTS = frozenset({"engine", "get_item_pipeline", "get_spider_middleware"})
_EDITS_A_TREE = frozenset({"drop", "remove", "root", "remove_namespaces", "register_namespace"})


class Objections:
    """A job is committed at the moment when Scrapy would start its callback.

    So what it does before its first output is seen as under stock Scrapy. What it does later is
    seen too early by code that runs between two of its steps.
    """

    def __init__(
        self,
        crawler: Crawler,
        owners: Mapping[str, object],
        intake: Intake | None,
    ) -> None:
        self._owners = owners
        self._observers = Observers(crawler)
        self._knows_order = bool(intake) or not is_asyncio_available()
        self._reads_ahead = bool(intake)
        at_once = crawler.settings.getint("CONCURRENT_ITEMS")
        self.intake = intake or Intake(at_once, 2 * at_once + 1)

    def to(self, plan: Plan, reach: Reach, report: Report) -> Refused | None:
        if (
            report.sharing.loggers
            and not plan.callback.is_marked
            and (reason := self._to_log(report, reach))
        ):
            return Refused(reason)
        if not report.outputs:
            return None
        if reason := self._to_callback(report, reach, plan):
            return Refused(reason, stage=0)
        return self._to_pipelines(report, reach, plan) if plan.pipelines else None

    def _to_log(self, report: Report, reach: Reach) -> Reason | None:
        """A job's lines are finished once all its writes have been applied, on another stack."""
        loggers = dict.fromkeys(report.sharing.loggers)
        if any(map(log_readers.is_filtered, loggers)):
            return Reason(Cause.ORDER, "logs through a filter, record factory or logger of its own")
        for each in self._observers.of_log(loggers):
            if names := self._read_by(each, report.sharing.written | report.sharing.written_at_log):
                return _reason(f"logs, and changes {{}}, which {each.name} may read", names, reach)
            if names := self._written_by(each, {*report.attributes}, reach):
                return _reason(f"logs, and reads {{}}, which {each.name} may change", names, reach)
            if reach.mentions({name for name, use in each.touches.own.items() if use & WRITES}):
                return Reason(Cause.ORDER, f"logs, and may read what {each.name} keeps")
            logged = report.sharing.logged_data
            is_named = each.touches.computes_names or not logged.isdisjoint(each.touches.others)
            if logged and is_named and each.touches.edits:
                return Reason(Cause.ORDER, f"logs an object, which {each.name} may change")
            if not _READS_THE_STACK.isdisjoint(each.touches.others):
                return Reason(Cause.ORDER, f"logs, and {each.name} may look for its caller")
        return None

    def _to_callback(self, report: Report, reach: Reach, plan: Plan) -> Reason | None:
        hooks = self._observers.has_hooks and not plan.has_hooks
        # A middleware that stays may wait, and the pipelines then run between two outputs.
        is_in_step = hooks or not self._reads_ahead or report.outputs >= self.intake.read_ahead
        if reach.mentions(_EDITS_A_TREE):
            for each in self._observers.on_reactor(hooks=hooks, pipelines_from=plan.pipelines):
                if any(name in each.touches.others for name in _READS_A_TREE):
                    return Reason(Cause.ORDER, f"may edit the tree, which {each.name} may read")
        if report.sharing.has_page_objects:
            for each in self._observers.on_reactor(hooks=hooks, pipelines_from=plan.pipelines):
                if "cb_kwargs" in each.touches.others:
                    return Reason(Cause.ORDER, f"uses a page object, which {each.name} may read")
        if not report.lazy and not plan.has_hooks:
            return None
        if hooks and reach.cleans_up and not plan.callback.is_marked:
            detail = "has to clean up after a yield, and a spider middleware may stop reading"
            return Reason(Cause.ORDER, detail)
        if hooks and report.sharing.late and not plan.callback.is_marked:
            # It may never be resumed, and then it would not have done that.
            return _reason(
                "changes {} after a yield, while a spider middleware stays behind",
                report.sharing.late,
                reach,
            )
        if not plan.callback.is_marked and (
            reason := (hooks and self._to_carried(reach))
            or (not plan.pipelines and self._to_held(report, plan))
        ):
            return reason
        between = self._observers.on_reactor(
            hooks=hooks, pipelines_from=plan.pipelines if is_in_step else None
        )
        between += self._observers.of_fields(reach.serializers if is_in_step else ())
        for each in between:
            if names := self._read_by(each, report.sharing.late):
                return _reason(
                    f"changes {{}} after a yield, and {each.name} may read it in between",
                    names,
                    reach,
                )
        for each in between if not plan.callback.is_marked else ():
            if names := self._written_by(each, {*report.attributes}, reach):
                return _reason(
                    f"reads {{}}, which {each.name} may change between its yields", names, reach
                )
            if hooks and any(name in each.touches.others for name in _EDITS_A_TREE - {"remove"}):
                return Reason(Cause.ORDER, f"reads the tree, which {each.name} may edit")
        return None

    def _to_pipelines(self, report: Report, reach: Reach, plan: Plan) -> Refused | None:
        """Under stock Scrapy, an item is through with all pipelines before the next one starts."""
        # Those beyond CONCURRENT_ITEMS start late, and other items pass all pipelines first.
        is_long = report.last_item >= self.intake.at_once
        first = 0 if is_long else plan.pipelines
        after = self._observers.on_reactor(hooks=False, pipelines_from=first)
        for each in (*after, *self._observers.of_fields(reach.serializers)):
            if names := self._read_by(each, report.sharing.piped):
                reason = _reason(f"changes {{}}, which {each.name} may read", names, reach)
            elif names := self._written_by(each, report.sharing.read_by_pipelines, reach):
                reason = _reason(f"reads {{}}, which {each.name} may change", names, reach)
            else:
                continue
            return Refused(reason, stage=self._pipeline_with(names, plan))
        held = self._to_held(report, plan) or self._to_mixed(report)
        return held and Refused(held, stage=plan.cut - plan.pipelines)

    def _to_mixed(self, report: Report) -> Reason | None:
        """A worker takes outputs in rounds, which is Scrapy's order only if all are items."""
        is_mixed = report.requests and report.outputs > self.intake.read_ahead
        if not is_mixed or not self.intake.refills_singly:
            return None
        sharing = report.sharing
        piped = {name for name in sharing.piped if name[0] == SPIDER or name[0] not in self._owners}
        if piped or sharing.late - sharing.piped or sharing.holds_items:
            return Reason(Cause.ORDER, "shares state with a callback that yields many requests")
        return None

    def _pipeline_with(self, names: set[Place], plan: Plan) -> int:
        """The number of the first that has one of them. A shorter job is judged afresh."""
        numbers = range(plan.cut - plan.pipelines, plan.cut)
        for number in numbers:
            owner = plan.later[number - 1].owner or SPIDER
            cls = type(self._owners[owner])
            if any(
                label == owner if label in self._owners else hasattr(cls, name)
                for label, name in names
            ):
                return number
        return numbers[0]

    def _to_held(self, report: Report, plan: Plan) -> Reason | None:
        # The worker looks only as far back as a known Scrapy reads ahead.
        may_hold = report.sharing.holds_items or not self._knows_order
        if may_hold and (editor := self._observers.editor_of_items(plan.pipelines)):
            detail = f"holds on to an item, or to a part of one, which {editor.name} may change"
            return Reason(Cause.ORDER, detail)
        return None

    def _to_carried(self, reach: Reach) -> Reason | None:
        for each in self._observers.on_reactor(hooks=True, pipelines_from=None):
            for name in ("meta", "cb_kwargs") if each.touches.edits else ():
                # A callback gets the values of cb_kwargs without naming it.
                if name in each.touches.others and (name != "meta" or reach.mentions({name})):
                    detail = f"reads its {name}, which {each.name} may change between its yields"
                    return Reason(Cause.ORDER, detail, reach.site_of(name))
        return None

    def _read_by(self, observer: Observer, names: set[Place]) -> set[Place]:
        touches = observer.touches
        return {
            (label, name)
            for label, name in names
            if (touches.computes_names and self._reaches(observer, label))
            or touches.use_of(name, is_its_own=self._is_own(observer, label))
            or id(self._value(label, name)) in touches.objects
        }

    def _written_by(self, observer: Observer, attributes: set[Place], reach: Reach) -> set[Place]:
        touches, found = observer.touches, set[Place]()
        if not touches.others and not touches.own:
            return found
        for label, name in attributes | reach.shared:
            value = self._value(label, name)
            if callable(value) or name in OF_EVERY_SPIDER:
                continue
            is_own, is_mutable = self._is_own(observer, label), not is_constant(value)
            is_held = id(value) in touches.objects
            is_computed = touches.computes_written_names and self._reaches(observer, label)
            if (
                is_held
                or is_computed
                or touches.may_write(name, is_its_own=is_own, is_mutable=is_mutable)
            ):
                found.add((label, name))
        return found

    def _reaches(self, observer: Observer, label: str) -> bool:
        """Whether it has a way to that owner. Everybody has one to the spider."""
        if (
            label not in self._owners
            or label == SPIDER
            or not _FINDS_COMPONENTS.isdisjoint(observer.touches.others)
        ):
            return True
        held = map(id, namespace_of(self._owners[SPIDER]).values())
        return id(self._owners[label]) in {*observer.touches.holders, *held}

    def _is_own(self, observer: Observer, label: str) -> bool:
        """A class attribute has no owner, and may be reached through any instance."""
        return label not in self._owners or self._owners[label] is observer.owner

    def _value(self, label: str, name: str) -> object:
        return (
            inspect.getattr_static(self._owners[label], name, None)
            if label in self._owners
            else None
        )


def _reason(detail: str, names: set[Place], reach: Reach) -> Reason:
    site = reach.site_of(*(name for _, name in names))
    return Reason(
        Cause.ORDER, detail.replace("{}", " or ".join(sorted(map(describe, names)))), site
    )
