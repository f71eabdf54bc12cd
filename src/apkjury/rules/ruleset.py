"""The engine. Each fact, condition and rule has a number, and an app is the set of those that hold.

A condition joins the set when enough of its items are in it. Nothing ever leaves the set, so more
facts can only give more findings.
"""

import hashlib
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from graphlib import CycleError, TopologicalSorter
from itertools import count
from pathlib import Path
from typing import TypeAlias

import msgspec

from apkjury.features.feature import Feature, plain_name
from apkjury.files import PathLike
from apkjury.results.apps import App
from apkjury.results.findings import Finding, RuleSummary, worst_first
from apkjury.rules.facts import Fact, FactIndex, Hit, parse_fact
from apkjury.rules.rule_files import BUILTIN, Condition, Place, Rule, read_rules, rule_files

_MOST_EVIDENCE, _LONGEST_EVIDENCE = 40, 600
_REMEMBERED_STATES = 1 << 12
_RULE = "rule:"
_NONE = frozenset[int]()

_Gates: TypeAlias = dict[int, tuple[int, frozenset[int]]]
"""By its number, how many of which inputs a gate needs. It comes after the gates that it uses."""


class RuleSet:
    """Rules that are ready to be applied. Get one from `load_rules`."""

    def __init__(self, written: Iterable[tuple[Place, Rule]]) -> None:
        self.rules: dict[str, Rule] = {}
        self._places: dict[str, Place] = {}
        for place, rule in written:
            if earlier := self._places.get(place.id):
                place.fail(f"{earlier.path.name} has a rule of this id too")
            self.rules[place.id], self._places[place.id] = rule, place
        self._new_numbers = count()
        self._facts: dict[Fact, int] = {}
        self._items: dict[str, int] = {}
        self._gates: _Gates = {}
        for name in self._in_order():
            self._items[_RULE + name] = self._add(self._places[name], self.rules[name])
        self._index = FactIndex(self._facts)
        self.summaries = {
            name: RuleSummary(name, rule.title, rule.severity, rule.description, rule.attack)
            for name, rule in self.rules.items()
            if rule.severity and not rule.hidden
        }
        """The rules that give findings."""
        shown = worst_first(self.summaries.values())
        self._shown = [(self._items[_RULE + rule.id], rule) for rule in shown]
        self._fired = lru_cache(_REMEMBERED_STATES)(self._fire)

    @property
    def methods(self) -> frozenset[str]:
        """The methods that the rules name, as `Lclass;->name`."""
        return self._index.methods

    @property
    def features(self) -> tuple[Feature, ...]:
        """What the rules need of an app, for `lookup_for`."""
        return self._index.features

    @property
    def digest(self) -> str:
        """What changes when any rule does."""
        return hashlib.sha256(msgspec.json.encode(self.rules)).hexdigest()

    def findings(self, app: App) -> tuple[Finding, ...]:
        """An app's findings, the worst first."""
        return self.findings_of_hits(self._index.hits(app))

    def findings_of_facts(self, facts: Iterable[str]) -> tuple[Finding, ...]:
        """The findings of an app that has just these facts, each written as in a rule."""
        texts = [parse_fact(fact).text for fact in facts]
        return self.findings_of_hits([(self._index.numbers_of(text), text) for text in texts])

    def findings_of_hits(self, hits: Sequence[Hit]) -> tuple[Finding, ...]:
        """The findings of an app or a row that shows just these facts."""
        state = _NONE.union(*[facts for facts, _ in hits])
        return tuple(
            finding_of(
                rule, [text for facts, text in hits if not support.isdisjoint(facts) and text]
            )
            for rule, support in self._fired(state)
        )

    def hits_by_column(self, features: Sequence[Feature]) -> dict[int, Hit]:
        """The columns of a table that bear on the rules. A recorded finding counts as it is."""
        recorded = {
            column: (frozenset([self._items[_RULE + plain_name(feature)]]), "")
            for column, feature in enumerate(features)
            if feature.kind == "finding" and plain_name(feature) in self.summaries
        }
        return self._index.hits_by_column(features) | recorded

    def check_examples(self, names: Iterable[str]) -> None:
        """Refuse a rule that does not do what its own examples say."""
        for name in names:
            rule, place = self.rules[name], self._places[name]
            number = self._items[_RULE + name]
            for key, facts in ("fires_on", rule.fires_on), ("quiet_on", rule.quiet_on):
                if facts is None:
                    continue
                shown = (self._index.numbers_of(_parsed(place, fact).text) for fact in facts)
                fires = number in _supports(self._gates_of(number), set[int]().union(*shown))
                if fires != (key == "fires_on"):
                    place.fail(f"it {'fires' if fires else 'does not fire'} on `{key}`", key)

    def _in_order(self) -> list[str]:
        """Each rule after those that it uses."""
        uses = {name: list(_rules_in(rule)) for name, rule in self.rules.items()}
        for name, others in uses.items():
            for other in others:
                if other not in uses:
                    self._places[name].fail(f"there is no rule `{other}`", _RULE + other)
        try:
            return list(TopologicalSorter(uses).static_order())
        except CycleError as error:
            cycle = error.args[1]
            self._places[cycle[0]].fail(f"it depends on itself ({' -> '.join(cycle[::-1])})")

    def _add(self, place: Place, condition: Condition) -> int:
        """Add a condition's gates, and give its number."""
        gates = []
        for needed, items in condition.groups():
            inputs = {self._number_of(place, item) for item in items}
            if len(inputs) < len(items):
                place.fail("a list names the same fact twice")
            gates.append(self._gate(needed, inputs))
        return gates[0] if len(gates) == 1 else self._gate(len(gates), gates)

    def _gate(self, needed: int, inputs: Iterable[int]) -> int:
        number = next(self._new_numbers)
        self._gates[number] = needed, frozenset(inputs)
        return number

    def _number_of(self, place: Place, item: str | Condition) -> int:
        if isinstance(item, Condition):
            return self._add(place, item)
        if item not in self._items:
            fact = _parsed(place, item)
            self._items[item] = self._facts.setdefault(fact, next(self._new_numbers))
        return self._items[item]

    def _gates_of(self, rule: int) -> _Gates:
        """Only those that bear on one rule, so that other rules do not slow its examples."""
        found, waiting = set[int](), [rule]
        while waiting:
            if (number := waiting.pop()) in self._gates and number not in found:
                found.add(number)
                waiting += self._gates[number][1]
        return {number: self._gates[number] for number in sorted(found)}

    def _fire(self, state: frozenset[int]) -> list[tuple[RuleSummary, set[int]]]:
        """The rules that give a finding, the worst first, each with its support."""
        supports = _supports(self._gates, set(state))
        return [(rule, supports[number]) for number, rule in self._shown if number in supports]


def _supports(gates: _Gates, state: set[int]) -> dict[int, set[int]]:
    """For each gate that holds, the facts that made it hold. The gates join the `state`."""
    supports = {number: set[int]() for number in state if number in gates}  # recorded findings
    for number, (needed, inputs) in gates.items():
        if not state.isdisjoint(inputs) and len(given := state & inputs) >= needed:
            state.add(number)
            supports[number] = {fact for each in given for fact in supports.get(each, (each,))}
    return supports


def finding_of(rule: RuleSummary, evidence: Iterable[str]) -> Finding:
    """A rule's finding. An app chooses the names in the evidence, so that is kept to a limit."""
    facts = list(dict.fromkeys(text[:_LONGEST_EVIDENCE] for text in evidence))
    if (rest := len(facts) - _MOST_EVIDENCE) > 0:
        facts[_MOST_EVIDENCE:] = [f"and {rest:,} more"]
    facts = facts or [f"finding:{rule.id}"]  # A table may hold the finding, but not its cause.
    return Finding(rule.id, rule.title, rule.severity, tuple(facts), rule.attack)


def _parsed(place: Place, text: str) -> Fact:
    try:
        return parse_fact(text)
    except ValueError as error:
        place.fail(str(error), text)


def _rules_in(condition: Condition) -> Iterable[str]:
    for _, items in condition.groups():
        for item in items:
            if isinstance(item, Condition):
                yield from _rules_in(item)
            elif item.startswith(_RULE):
                yield item.removeprefix(_RULE)


def load_rules(paths: Iterable[PathLike] = ()) -> RuleSet:
    """The built-in rules, and those of these files and folders."""
    own = [rule for file in rule_files(map(Path, paths)) for rule in read_rules(file)]
    if not own:
        return _builtin_set()
    rules = RuleSet([*_builtin(), *own])
    rules.check_examples(place.id for place, _ in own)  # A test checks the built-in ones.
    return rules


@cache
def _builtin() -> list[tuple[Place, Rule]]:
    return [rule for file in sorted(BUILTIN.glob("*.toml")) for rule in read_rules(file)]


@cache
def _builtin_set() -> RuleSet:
    return RuleSet(_builtin())
