"""The settings of each kernel: shipped rules from the knobs.yaml files, then what `nnbench tune` found.

A kernel's entry lists the `choices` that tuning may try for each knob (on a CPU `cpu_choices`, if given), and
`rules`. A rule holds on a `device` (cpu, gpu, a vendor or part of a name) `when` the facts of the shape are as
it says: a value, or a range [least, greatest]. Every rule that holds `set`s its knobs, so general rules come first.
"""

import hashlib
import math
import os
from functools import cache
from pathlib import Path
from typing import Any

import platformdirs
import yaml

from nnbench.errors import UsageError, refusing_os_errors

TABLE_VERSION = 1
EXACT_UP_TO = 8  # a tuned rule holds for just this value of a fact that is so small
HEADING = "# Written by nnbench tune. Delete this file to return to the shipped defaults.\n"

Facts = dict[str, int | str]
Values = dict[str, int]
Rule = dict[str, Any]


@cache
def shipped() -> dict[str, dict[str, Any]]:
    files = sorted(Path(__file__).parent.rglob("knobs.yaml"))
    entries: dict[str, dict[str, Any]] = {}
    for file in files:
        entries |= yaml.safe_load(file.read_text())
    return entries


def table_path() -> Path:
    return Path(os.environ.get("NNBENCH_TUNING") or platformdirs.user_config_path("nnbench") / "tuning.yaml")


def is_rule(rule: Rule) -> bool:
    ranges = (wanted for wanted in rule.get("when", {}).values() if isinstance(wanted, list))
    ends = [end for least, greatest in ranges for end in (least, greatest) if end != math.inf]
    return all(isinstance(number, int) for number in (*rule["set"].values(), *ends))


def write_table(rules: dict[str, list[Rule]]) -> None:
    path = table_path()
    text = yaml.safe_dump({"version": TABLE_VERSION, "kernels": rules}, default_flow_style=None, sort_keys=False)
    with refusing_os_errors("write", path):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(HEADING + text, encoding="utf-8")


def read_table() -> dict[str, list[Rule]]:
    """Returns the tuned rules of each kernel. Raises UsageError for a table that is damaged, or named but absent."""
    path = table_path()
    if not path.exists():
        if os.environ.get("NNBENCH_TUNING"):
            # `nnbench tune` sets this. Later runs need the table even if it finds no winner.
            if not os.environ.get("NNBENCH_TUNING_CREATE"):
                raise UsageError(f"NNBENCH_TUNING names {path}, but there is no such file: nnbench tune writes it")
            write_table({})
        return {}
    try:
        table = yaml.safe_load(path.read_bytes())
        if table["version"] == TABLE_VERSION and all(all(map(is_rule, rules)) for rules in table["kernels"].values()):
            return dict(table["kernels"])
    except (OSError, ValueError, yaml.YAMLError, KeyError, TypeError, AttributeError):
        pass
    raise UsageError(f"{path} is not a tuning table of version {TABLE_VERSION}: delete it, and run nnbench tune again")


def holds(wanted: Any, fact: int | str | None) -> bool:
    if isinstance(wanted, list):
        return isinstance(fact, int) and bool(wanted[0] <= fact <= wanted[1])
    return bool(wanted == fact)


def class_of(fact: int | str) -> int | str | list[int]:
    """What tuning finds for a large number is taken to hold between the same powers of two."""
    if isinstance(fact, str):
        return fact
    if fact <= EXACT_UP_TO:
        return int(fact)
    least = 1 << (int(fact).bit_length() - 1)
    return [least, 2 * least - 1]


class Knobs:
    """Call it with a kernel's name and the facts of a shape, to get its knobs. `trial` overrides the rules."""

    def __init__(self, kind: str, vendor: str, name: str, trial: dict[str, Values] | None = None) -> None:
        self.kind = kind
        self.vendor = vendor
        self.name = name
        self.trial = trial or {}
        self.tuned = {kernel: list(filter(self.is_for_device, rules)) for kernel, rules in read_table().items()}
        self.asked: dict[str, tuple[Facts, Values]] = {}  # the last lookup of each kernel

    @property
    def versions(self) -> dict[str, str]:
        if not any(self.tuned.values()):
            return {}
        return {"tuning": f"{table_path()} {hashlib.blake2b(table_path().read_bytes(), digest_size=4).hexdigest()}"}

    def is_for_device(self, rule: Rule) -> bool:
        device = str(rule.get("device", self.kind))
        return device in (self.kind, self.vendor) or (device not in ("cpu", "gpu") and device in self.name)

    def __call__(self, kernel: str, **facts: int | str) -> Values:
        values: Values = {}
        for rule in (*filter(self.is_for_device, shipped()[kernel]["rules"]), *self.tuned.get(kernel, ())):
            if all(holds(wanted, facts.get(name)) for name, wanted in rule.get("when", {}).items()):
                values |= rule["set"]
        values |= self.trial.get(kernel, {})
        self.asked[kernel] = facts, values
        return dict(values)

    def alternatives(self) -> list[tuple[str, str, int]]:
        """Lists each knob's other choices, for the kernels that were looked up."""
        found = []
        for kernel, (_, values) in self.asked.items():
            entry = shipped()[kernel]
            for knob, choices in entry.get(f"{self.kind}_choices", entry["choices"]).items():
                found += [(kernel, knob, choice) for choice in choices if choice != values.get(knob)]
        return found

    def save_trial(self) -> Path:
        """Saves the trial as rules for this device, and for shapes like those that were looked up."""
        table = read_table()
        for kernel, values in self.trial.items():
            if kernel not in self.asked:
                continue
            when = {name: class_of(fact) for name, fact in self.asked[kernel][0].items()}
            rules = table.setdefault(kernel, [])
            same = next((rule for rule in rules if (rule.get("device"), rule.get("when")) == (self.name, when)), None)
            if same:
                same["set"] |= values
            else:
                rules.append({"device": self.name, "when": when, "set": dict(values)})
        write_table(table)
        return table_path()
