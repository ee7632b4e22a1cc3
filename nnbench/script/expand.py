"""Tokens become jobs: options are state, and each descriptor runs the product of the lists set so far."""

import math
import re
from collections.abc import Iterable
from functools import cache
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING

from nnbench.drivers import all_drivers, driver_names, find_driver
from nnbench.drivers.base import Driver
from nnbench.drivers.options import Option, flag_of, parse_integer
from nnbench.errors import Unsupported, UsageError, suggestion
from nnbench.job import Job, Replay
from nnbench.record import MAX_PROBLEMS
from nnbench.script import benchdnn
from nnbench.script.replay import parse_replay
from nnbench.script.request import Choice, Request, values_of
from nnbench.script.search import find_file
from nnbench.script.tokens import Token, file_tokens

if TYPE_CHECKING:
    from nnbench.script.loading import LoadedFile

MAX_NESTING = 32
MAX_INCLUDES = 20_000
TOO_LATE = "no problem follows this option; options go before the problems that they are for"
TOLERANCE = re.compile("--(.*tol|.*tolerance|threshold|trh|max-error|ulps?)")
NO_TOLERANCE = (
    "nnbench derives a bound for each element; state a kernel's accuracy with --allow, as in --allow=pow:1e-4"
)
SCRIPT_FLAGS = ("--batch", "--load", "--match", "--expect", "--reset", "--repeats-per-prb", "--replay")


@cache
def options_by_flag(driver: Driver) -> dict[str, Option]:
    own = {option.flag: option for option in driver.options}
    return own | {option.flag: option for option in benchdnn.attributes_of(driver.name) if option.flag not in own}


def parse_choice(option: Option, text: str, token: Token) -> Choice:
    key = option.sets[0] if option.sets else option.key
    word = f"{option.flag}={text}"
    try:
        return Choice(key, word, option.kind.parse(text) if text else None)
    except Unsupported as lack:
        return Choice(key, word, refusal=lack)
    except ValueError as error:
        return Choice(key, word, refusal=token.error(str(error)))


class Script:
    """The state of the grammar while it reads."""

    def __init__(self, run_flags: Iterable[str]) -> None:
        self.run_flags = tuple(run_flags)
        self.requests: list[Request] = []  # expanded only at the end, so that too many are refused at once
        self.driver: Driver | None = None
        self.lists: dict[str, list[Choice]] = {}
        self.match: re.Pattern[str] | None = None
        self.expect: str | None = None
        self.repeats = 1
        self.replay: Replay | None = None  # for the next problem alone
        self.unused_replay: Token | None = None
        self.files: set[Path] = set()  # every batch and .npz file that was read
        self.unused: Token | None = None  # the last driver option, until a problem follows it
        self.unused_rule: Token | None = None  # likewise a --match or its kin on the command line
        self.unseen: list[Choice] = []  # bad values that no problem has yet run into
        self.wants_defaults: Token | None = None  # a driver on the command line, until a problem or batch follows
        self.open_files: list[Path] = []
        self.includes = 0
        self.size = 0  # the number of jobs that the requests will make
        self.engines: set[str] = set()  # the kinds that batch files name
        self.is_benchdnns = False  # whether it has had an option that only benchdnn's users would write
        self.warnings: list[str] = []
        self.hidden_options: dict[int, tuple[str, ...]] = {}  # by the job's index, once the jobs are made

    def read(self, tokens: Iterable[Token]) -> None:
        for token in tokens:
            if not token.text.startswith("-"):
                self.request(token)
                continue
            flag, equals, value = token.text.partition("=")
            flag = flag.lower()
            if flag == "--reset" and not equals:
                self.lists = {}
                self.match = None
                self.expect = None
            elif not equals and (driver := find_driver(flag[2:])):
                self.switch(driver, token)
            elif flag in SCRIPT_FLAGS and equals:
                self.command(flag, value, token)
            elif flag in benchdnn.IGNORED:
                self.is_benchdnns = True
            elif token.file and (harmless := benchdnn.HARMLESS_RUN_OPTION.fullmatch(token.text)):
                if harmless["engine"]:
                    self.engines.add(harmless["engine"].lower())
            else:
                self.set_option(flag, value if equals else None, token)

    def current_driver(self, token: Token) -> Driver:
        if not self.driver:
            raise token.error(f"name a driver first: {', '.join(map(flag_of, driver_names()))}")
        return self.driver

    def switch(self, driver: Driver, token: Token) -> None:
        self.end_driver()
        for option in driver.options:
            if option.flag in (*self.run_flags, *SCRIPT_FLAGS):
                raise token.error(f"its option {option.flag} is one of nnbench's own, and needs another name")
        self.driver = driver
        self.lists = {}
        self.wants_defaults = None if token.file else token

    def end_driver(self) -> None:
        if self.driver and (token := self.wants_defaults):
            driver = self.driver
            lists = self.lists
            for chosen in product(*self.ordered_lists(token)):
                self.lists = {choice.key: [choice] for choice in chosen}
                shapes = driver.default_shapes(values_of(chosen))
                self.read(map(Token, shapes))
            self.lists = lists
        self.raise_unseen()
        if self.unused:
            raise self.unused.error(TOO_LATE)

    def raise_unseen(self) -> None:
        for choice in self.unseen:
            if isinstance(choice.refusal, UsageError):
                raise choice.refusal

    def command(self, flag: str, value: str, token: Token) -> None:
        if flag == "--batch":
            self.include(find_file(value, token, self.driver), token)
        elif flag == "--load":
            self.load(find_file(value, token, self.driver), token)
        else:
            try:
                self.set_rule(flag, value)
            except (re.error, ValueError, OverflowError) as error:
                raise token.error(str(error)) from None
            if flag == "--replay":
                self.unused_replay = token
            elif not token.file and value.lower() not in ("", "valid"):
                self.unused_rule = token

    def set_rule(self, flag: str, value: str) -> None:
        if flag == "--match":
            self.match = re.compile(value)
        elif flag == "--replay":
            if self.replay:
                raise ValueError("no problem has followed the --replay before this one")
            self.replay = parse_replay(value)
        elif flag == "--repeats-per-prb":
            self.repeats = max(1, parse_integer(value or "1"))
        else:
            verdict, _, text = value.partition(":")
            if verdict.lower() not in ("valid", "invalid", ""):
                raise ValueError("expected valid, invalid or invalid:TEXT")
            self.expect = text if verdict.lower() == "invalid" else None

    def set_option(self, flag: str, value: str | None, token: Token) -> None:
        options = options_by_flag(self.driver) if self.driver else {}
        if flag not in options:
            raise token.error(self.why_unknown(flag, options))
        option = options[flag]
        if value is None:
            raise token.error(f"expected {flag}={option.kind.synopsis}")
        for key in option.sets or (option.key,):
            self.lists.pop(key, None)
        if value:
            texts = value.split(",")
            if "" in texts and not flag.startswith(("--attr", "--flags")):
                raise token.error("the list has an empty member; a list holds no spaces")
            choices = [parse_choice(option, text, token) for text in texts]
            self.lists[choices[0].key] = choices
            self.unused = token
            self.unseen += [choice for choice in choices if choice.refusal]

    def why_unknown(self, flag: str, options: Iterable[str]) -> str:
        if flag in self.run_flags or re.fullmatch("-v[0-9]*", flag):
            return "a run option belongs on the command line, not in a batch file"
        if flag in SCRIPT_FLAGS:
            return "expected --reset alone" if flag == "--reset" else f"expected {flag}=VALUE"
        if TOLERANCE.fullmatch(flag):
            return f"unknown option: {NO_TOLERANCE}"
        drivers = [flag_of(name) for name in driver_names()]
        if owners := [flag_of(name) for name, driver in all_drivers().items() if flag in options_by_flag(driver)]:
            return f"this option goes after {' or '.join(owners)}"
        hint = suggestion(flag, [*options, *drivers, *SCRIPT_FLAGS, *self.run_flags])
        return f"unknown option{hint}; see --help" + ("" if options else ". A primitive of your own needs --primitive")

    def include(self, path: Path, token: Token) -> None:
        self.includes += 1
        if path.resolve() in self.open_files:
            cycle = [*self.open_files[self.open_files.index(path.resolve()) :], path]
            raise token.error(f"the batch files form a cycle: {' -> '.join(file.name for file in cycle)}")
        if len(self.open_files) >= MAX_NESTING or self.includes > MAX_INCLUDES:
            raise token.error(f"past the limit of {MAX_NESTING} levels of nesting, or of {MAX_INCLUDES} batch files")
        self.wants_defaults = None
        self.open_files.append(path.resolve())
        self.files.add(path)
        self.read(file_tokens(path))
        if self.unused_replay and self.unused_replay.file == path:
            raise self.unused_replay.error(TOO_LATE)
        self.open_files.pop()

    def load(self, path: Path, token: Token) -> None:
        from nnbench.script.loading import LoadedFile  # loads NumPy

        try:
            file = LoadedFile.open(str(path.absolute()))
        except UsageError as error:
            raise token.error(str(error)) from None
        self.files.add(path)
        outer_driver = self.driver
        outer_lists = self.lists
        if file.stored_words:  # a dump's own options hold, except those that are set here
            stored = self.stored_options(file, token)
            same = self.driver is stored.driver
            if not same and self.unused:
                raise token.error(f"the file holds a problem of {file.stored_words[0]}")
            self.driver = stored.driver
            self.lists = stored.lists | (self.lists if same else {})
        self.request(token._replace(text=f"--load={path}"), file)
        self.driver = outer_driver
        self.lists = outer_lists

    def stored_options(self, file: "LoadedFile", token: Token) -> "Script":
        """Only a driver and its options are read from a dump, so that it can name no other file."""
        driver, *options = file.stored_words[:-1] or [""]
        flags = {option.partition("=")[0] for option in options}
        known = find_driver(driver[2:])
        if not known or not flags <= options_by_flag(known).keys():
            raise token.error("the array named problem is no problem's text, or its driver needs --primitive")
        stored = Script(self.run_flags)
        stored.read(Token(word, Path(file.path), 1) for word in (driver, *options))
        return stored

    def ordered_lists(self, token: Token) -> list[list[Choice]]:
        options = options_by_flag(self.current_driver(token)).values()
        lists = [self.lists[option.key] for option in options if option.key in self.lists]
        if self.size + self.repeats * math.prod(map(len, lists)) > MAX_PROBLEMS:
            raise token.error(f"the run would expand to more than the limit of {MAX_PROBLEMS} problems")
        return lists

    def request(self, token: Token, file: "LoadedFile | None" = None) -> None:
        driver = self.current_driver(token)
        lists = self.ordered_lists(token)
        expect = None if self.replay else self.expect  # a saved failure is a valid problem, wherever it stands
        if expect is None:
            self.raise_unseen()
        if driver.name == "concat" and not self.warnings and self.differs_from_benchdnns_concat():
            self.warnings.append(str(token.error(benchdnn.CONCAT_TRAP)))
        self.requests.append(Request(token, driver, lists, self.match, expect, self.repeats, file, self.replay))
        self.size += self.requests[-1].size
        self.replay = None
        # All that was waiting for a problem has had one.
        self.unused = None
        self.unused_rule = None
        self.unused_replay = None
        self.unseen = []
        self.wants_defaults = None

    def differs_from_benchdnns_concat(self) -> bool:
        """benchdnn's --ddt takes effect once there is a --dtag. Only its users would write --dtag=any."""
        dtags = {choice.word.lower() for choice in self.lists.get("dtag", ())} - {"--dtag=undef"}
        sdts = {choice.word.lower() for choice in self.lists.get("sdt", ()) if choice.word.startswith("--sdt")}
        is_benchdnns = self.is_benchdnns or "--dtag=any" in dtags
        return is_benchdnns and bool(dtags and sdts - {"--sdt=f32"}) and "ddt" not in self.lists

    def jobs(self) -> list[Job]:
        jobs: list[Job] = []
        for request in self.requests:
            for job, hidden in request.jobs():
                if hidden:
                    self.hidden_options[len(jobs)] = hidden
                jobs.append(job)
        return jobs


def read_script(arguments: Iterable[str], run_flags: Iterable[str] = ()) -> Script:
    """Raises UsageError. `run_flags` are the options that the caller has taken out of the command line."""
    script = Script(run_flags)
    script.read(map(Token, arguments))
    script.end_driver()
    unused = script.unused_rule or script.unused_replay
    if unused:
        raise unused.error(TOO_LATE)
    return script


def parse_jobs(arguments: Iterable[str], run_flags: Iterable[str] = ()) -> list[Job]:
    """Every job of a command line. Raises UsageError."""
    return read_script(arguments, run_flags).jobs()
