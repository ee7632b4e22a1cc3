"""The help of the main command, and of each driver."""

import re
from functools import cached_property
from keyword import iskeyword

import click

from nnbench.cli import SUBCOMMANDS
from nnbench.drivers import all_drivers, driver_names, find_driver
from nnbench.drivers.base import Driver, Problem
from nnbench.drivers.options import Option, flag_of, ordered_fields
from nnbench.script.search import file_names, shipped_folders

EXAMPLES = ("--mode=P --batch=demo", "--lstm --dir=bi --dt=f16", "--lrn --mode=P --impl=./mine.py,torch mb32ic96ih55")
LONGEST_EXAMPLE = 150  # characters of an attribute's value; a whole problem or layout says no more than its type
GRAMMAR = (
    ("--NAME=A,B", "Sets a driver option; each problem runs the product of the lists so far. --NAME= restores it."),
    ("--reset", "Restores the driver's options, --expect and --match."),
    ("--batch=FILE", "Reads tokens from a file. Shipped: {batches}."),
    ("--load=FILE.npz", "A problem whose sizes and inputs come from a file."),
    ("--expect=invalid[:TEXT]", "The problems that follow pass by being rejected, with TEXT in the message."),
    ("--replay=seed:N,fill:A+B", "The next problem has this data, whatever the run's. fuzz saves failures so."),
    ("--match=REGEX", "Keeps the problems whose repro line matches."),
)


def option_row(option: Option) -> tuple[str, str]:
    default = "" if option.default in (None, "", ()) else f" Default: {option.kind.show(option.default)}."
    return f"{option.flag}={option.kind.synopsis}", option.help + default


def run_option_row(option: click.Option) -> tuple[str, str]:
    """With = for click's space, as the drivers' options have it."""
    return "=".join(filter(None, [option.opts[0], option.metavar])), option.help or ""


def type_name(annotation: object) -> str:
    """As it is written in Python, without the names of modules."""
    text = annotation.__name__ if isinstance(annotation, type) else str(annotation)
    return re.sub(r"\b(\w+\.)+", "", text)


def example_of(value: object) -> str:
    return "" if len(repr(value)) > LONGEST_EXAMPLE else f", such as {value!r}"


def attribute_rows(problem: Problem) -> list[tuple[str, str]]:
    """The fields of a problem, then the properties that its own primitive adds, each with an example."""
    types = {field.name: field.type for field in ordered_fields(type(problem))}
    members = {name: member for owner in reversed(type(problem).__mro__) for name, member in vars(owner).items()}
    for name, member in members.items():
        if isinstance(member, property | cached_property) and not (hasattr(Problem, name) or iskeyword(name)):
            getter = member.fget if isinstance(member, property) else member.func
            types[name] = getter.__annotations__.get("return", type(getattr(problem, name)))
    return [(name, type_name(kind) + example_of(getattr(problem, name))) for name, kind in types.items()]


def write_examples(formatter: click.HelpFormatter, examples: tuple[str, ...]) -> None:
    with formatter.section("Examples"):
        formatter.write("".join(f"  nnbench {example}\n" for example in examples))


def driver_help(driver: Driver, formatter: click.HelpFormatter) -> None:
    formatter.write_usage(f"nnbench {flag_of(driver.name)}", "[OPTIONS] [DESCRIPTOR]...")
    with formatter.section(driver.summary.removesuffix(".")):
        formatter.write_text(f"A descriptor has {driver.descriptor_help}. Without one, default shapes run.")
    with formatter.section("Options (each takes a comma list; nnbench --help has the run options)"):
        formatter.write_dl([option_row(option) for option in driver.options])
    if not driver.primitive:
        with formatter.section("Attributes of the problem that a plug-in gets"):
            formatter.write_dl(attribute_rows(driver.parse({}, driver.default_shapes({})[0])))
    write_examples(formatter, driver.examples)


def main_help(context: click.Context, formatter: click.HelpFormatter) -> None:
    formatter.write_usage("nnbench", "[RUN OPTIONS] --DRIVER [OPTIONS] [DESCRIPTOR]...")
    formatter.write_paragraph()
    formatter.write_text("Checks kernels against a float64 reference, and times them.")
    with formatter.section("Drivers (nnbench --DRIVER --help tells more)"):
        summaries = {name: driver.summary for name, driver in all_drivers().items()}
        formatter.write_dl([(flag_of(name), summaries.get(name, "An installed primitive.")) for name in driver_names()])
    batches = ", ".join(sorted(file_names(shipped_folders(None))))
    with formatter.section("Among the problems, in batch files too"):
        formatter.write_dl([(flag, text.format(batches=batches)) for flag, text in GRAMMAR])
    with formatter.section("Run options, anywhere on the command line"):
        formatter.write_dl([run_option_row(each) for each in context.command.params if isinstance(each, click.Option)])
    with formatter.section("Commands"):
        formatter.write_dl(list(SUBCOMMANDS.items()))
    write_examples(formatter, EXAMPLES)


def help_text(context: click.Context, tokens: tuple[str, ...]) -> str:
    formatter = context.make_formatter()
    named = list(filter(None, (find_driver(token[2:].lower()) for token in tokens)))
    if named:
        driver_help(named[-1], formatter)
    else:
        main_help(context, formatter)
    return formatter.getvalue().rstrip()
