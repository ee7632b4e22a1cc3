"""nnbench completion: the script that a shell loads, and the words that it asks for."""

import glob
from collections.abc import Iterator, Sequence

import click

from nnbench.cli import SUBCOMMANDS, command_named
from nnbench.cli.options import flags_of
from nnbench.drivers import all_drivers, driver_names
from nnbench.drivers.options import flag_of
from nnbench.script.expand import SCRIPT_FLAGS
from nnbench.script.search import file_names, shipped_folders
from nnbench.settings import FILLS, built_in_names

# click's own scripts split words at "=", which most of our tokens hold. These hand over the whole line.
SCRIPTS = {
    "bash": """_nnbench() {
    mapfile -t COMPREPLY < <(nnbench completion bash --line="${COMP_LINE:0:COMP_POINT}")
    if [[ ${COMPREPLY[0]} == *[=/] ]]; then compopt -o nospace; fi
}
complete -F _nnbench nnbench""",
    "zsh": """_nnbench() {
    local found=(${(f)"$(nnbench completion zsh --line="$LBUFFER")"})
    compadd -Q -- ${found:#*[=/]}
    compadd -Q -S '' -- ${(M)found:#*[=/]}
}
compdef _nnbench nnbench""",
    "fish": """complete -c nnbench -f -a '(nnbench completion fish --line=(commandline -cp))'""",
}
RUN_VALUES = {
    "--mode": "C|P|L|F|I|R|B",
    "--engine": "cpu|gpu",
    "--cold-cache": "none|wei|all",
    "--expect": "valid|invalid",
}


def paths(start: str) -> list[str]:
    pattern = glob.escape(start) + "*"
    folders = glob.glob(pattern + "/")  # noqa: PTH207 (the text must stay as it was typed)
    return folders + [path for path in glob.glob(pattern) if path + "/" not in folders]  # noqa: PTH207


def values(flag: str, start: str, driver: str) -> list[str]:
    options = {option.flag: option for option in all_drivers()[driver].options} if driver else {}
    listed = options[flag].kind.synopsis if flag in options else RUN_VALUES.get(flag, "")
    if "|" in listed:
        return [name for name in listed.split("|") if name.replace("_", "").isalnum()]
    if flag == "--batch":
        return file_names(shipped_folders(all_drivers().get(driver))) + paths(start)
    if flag in options:
        return []
    if flag == "--fill":
        return list(FILLS)
    return built_in_names() + paths(start) if flag == "--impl" else paths(start)


def candidates(before: Sequence[str], word: str) -> Iterator[str]:
    driver = next((token[2:] for token in reversed(before) if token[2:] in all_drivers()), "")
    flag, equals, text = word.partition("=")
    if equals:
        chosen, comma, start = text.rpartition(",")
        yield from (f"{flag}={chosen}{comma}{value}" for value in values(flag, start, driver))
    elif word.startswith("-"):
        command = command_named(before[0] if before and before[0] in SUBCOMMANDS else "run")
        switches = {flag for p in command.params if getattr(p, "is_flag", False) for flag in p.opts} | {"--reset"}
        flags = flags_of(command)
        if command.context_settings.get("ignore_unknown_options"):
            yield from map(flag_of, driver_names())
            flags += [*SCRIPT_FLAGS, *(option.flag for option in (all_drivers()[driver].options if driver else ()))]
        yield from (flag if flag in switches else f"{flag}=" for flag in flags)
    else:
        yield from paths(word) if before else SUBCOMMANDS


@click.command(help=SUBCOMMANDS["completion"] + ' In .bashrc: eval "$(nnbench completion bash)"')
@click.argument("shell", type=click.Choice(list(SCRIPTS)))
@click.option("--line", hidden=True)
def command(shell: str, line: str | None) -> None:
    if line is None:
        click.echo(SCRIPTS[shell])
        return
    _, *before, word = f"{line}\0".split()
    word = word.removesuffix("\0")
    # Bash replaces only what follows the last of its word breaks.
    kept = max(word.rfind("="), word.rfind(":")) + 1 if shell == "bash" else 0
    for candidate in sorted({candidate for candidate in candidates(before, word) if candidate.startswith(word)}):
        click.echo(candidate[kept:])
