"""The user's compiler, as CC, CFLAGS and their kin name it."""

import hashlib
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from nnbench.digests import file_digest, text_digest
from nnbench.errors import Unavailable
from nnbench.impls._sources.cache import cached
from nnbench.impls._sources.compiling import BuildError, words_of
from nnbench.impls._sources.stamps import (
    change_stamps,
    identity_stamp,
    is_system_file,
    without_folders,
    words_and_values,
)

MAIN = Path(__file__).with_name("main.c")
EMPTY_KERNEL = '#ifdef __cplusplus\nextern "C"\n#endif\nvoid nnbench_run(void *const *buffers) {}\n'
LINE_MARKER = re.compile(rb'^# 1 "([^"]+)" 1\b', re.MULTILINE)  # the preprocessor enters a file
THIN_ARCHIVE = b"!<thin>"


class Language(NamedTuple):
    suffix: str
    compiler_variable: str
    default_compiler: str
    flags_variable: str


C = Language(".c", "CC", "cc", "CFLAGS")
CXX = Language(".cpp", "CXX", "c++", "CXXFLAGS")


def files_among(words: list[str]) -> list[Path]:
    return [Path(value) for value in words_and_values(words) if os.path.isfile(value)]  # noqa: PTH113 (it never raises)


def is_thin_archive(path: Path) -> bool:
    """Such an archive only names its members, so it does not change with them."""
    if path.suffix != ".a" or is_system_file(path):
        return False
    with path.open("rb") as file:
        return file.read(len(THIN_ARCHIVE)) == THIN_ARCHIVE


@contextmanager
def workshop(files: Mapping[str, bytes]) -> Iterator[Path]:
    """A temporary folder with these files. What this process has written does not count among a plug-in's files."""
    with tempfile.TemporaryDirectory(prefix="nnbench-") as folder:
        for name, content in {**files, "output": b""}.items():
            Path(folder, name).write_bytes(content)
        yield Path(folder)


class Toolchain:
    """Raises Unavailable unless it can build a program with an empty kernel."""

    def __init__(self, language: Language, variables: Mapping[str, str], folder: Path, is_launched: bool) -> None:
        """`folder` is the kernel's own, where its headers are looked for."""
        self.source_name = f"nnbench-kernel{language.suffix}"
        self.compiler = words_of(variables, language.compiler_variable) or [language.default_compiler]
        executable = shutil.which(self.compiler[0])
        if not executable:
            raise Unavailable(f"there is no compiler {self.compiler[0]}; name one in {language.compiler_variable}")
        self.flags = ["-O2", *words_of(variables, "CPPFLAGS"), *words_of(variables, language.flags_variable)]
        self.link_flags = [*words_of(variables, "LDFLAGS"), *words_of(variables, "LDLIBS")]
        self.sanitizes = any(word.startswith("-fsanitize=") for word in self.words)
        if is_launched and not self.link_flags and not self.sanitizes:
            self.link_flags = ["-static"]  # a board seldom has the libc that a cross compiler links to
        self.command = [*self.compiler, *self.flags, "-iquote", str(folder)]

        # With -###, the driver tells which programs it would run, and what @FILE and -march=native come to.
        self.plan = self.run(*self.command, "-###", "-S", "-x", "c", os.devnull, "-o", os.devnull).stderr
        self.files = files_among([executable, *self.words, *os.fsdecode(self.plan).replace('"', "").split()])
        try:
            self.main_object = self.compile_main()
            self.empty_program = self.link_empty_program()
        except BuildError as error:
            raise Unavailable(f"{shlex.join(self.words)} cannot build a program:\n{error}") from None

    @property
    def words(self) -> list[str]:
        return [*self.compiler, *self.flags, *self.link_flags]

    def run(self, *command: str | Path) -> subprocess.CompletedProcess[bytes]:
        environment = os.environ | {"LC_ALL": "C"}  # so that errors can be found in the log
        return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, env=environment)

    def answer(self, option: str) -> str:
        return os.fsdecode(self.run(*self.compiler, *self.flags, option).stdout).partition("\n")[0]

    def versions(self) -> dict[str, str]:
        """`toolchain` is a digest of the compiler's programs, the flags in full, and all that is linked."""
        return {
            "compiler": without_folders(self.answer("--version").split()),
            "flags": without_folders(self.words[1:]),
            "toolchain": text_digest(self.words, *map(identity_stamp, self.files)),
        }

    def produce(self, folder: Path, *arguments: str | Path) -> subprocess.CompletedProcess[bytes]:
        """Has the compiler write the file `output` in a workshop."""
        result = self.run(*self.command, *arguments, "-o", folder / "output")
        if result.returncode:
            raise BuildError(result.stderr.decode(errors="replace").replace(f"{folder}/", "").strip())
        return result

    def compile_main(self) -> bytes:
        # Our own code is spared the user's warnings. A file of the user's in LDFLAGS is compiled with each kernel.
        name = MAIN.with_suffix(Path(self.source_name).suffix).name
        with workshop({name: MAIN.read_bytes()}) as folder:
            return self.cached_output(folder, ["-w", "-c", folder / name], [folder / name])

    def link_arguments(self, folder: Path) -> list[str | Path]:
        return [folder / self.source_name, folder / "main.o", *self.link_flags, "-lm"]

    def link_empty_program(self) -> bytes:
        """On the way, the linker tells which libraries these flags find."""
        with workshop({self.source_name: EMPTY_KERNEL.encode(), "main.o": self.main_object}) as folder:
            trace = self.produce(folder, "-w", "-Wl,--trace", *self.link_arguments(folder)).stdout
            program = (folder / "output").read_bytes()
        # A line is a path, ARCHIVE(MEMBER) or -lNAME (PATH). The temporary files among them are gone by now.
        lines = os.fsdecode(trace).splitlines()
        self.files += files_among([piece for line in lines for piece in (line, *re.split("[()]", line))])
        return program

    def build(self, source: str) -> bytes:
        """Returns the program. Raises BuildError."""
        text = source.encode(errors="surrogateescape")  # UTF-8 in any locale, but a path keeps its bytes
        with workshop({self.source_name: text, "main.o": self.main_object}) as folder:
            sources: list[str | Path] = [folder / self.source_name, *self.link_flags]
            return self.cached_output(folder, self.link_arguments(folder), sources, self.main_object)

    def cached_output(
        self, folder: Path, arguments: list[str | Path], sources: list[str | Path], *more: bytes
    ) -> bytes:
        def build() -> bytes:
            self.produce(folder, *arguments)
            return (folder / "output").read_bytes()

        return cached(lambda: self.key(folder, sources, more), build)

    def key(self, folder: Path, sources: list[str | Path], more: tuple[bytes, ...]) -> str | None:
        """The preprocessor's output stands for the sources and headers, so it sees a header that hides another too."""
        result = self.run(*self.command, "-w", "-E", *sources)
        text = result.stdout.replace(os.fsencode(folder), b"")
        for name in dict.fromkeys(LINE_MARKER.findall(text)):
            header = Path(os.fsdecode(name.decode("unicode_escape").encode("latin-1")))  # it is a C string
            if not is_system_file(header):
                file_digest(header)  # a record lists the files that this process has read
        if result.returncode or b".incbin" in text or any(map(is_thin_archive, self.files)):
            return None
        facts = ascii([self.words, self.plan, change_stamps(self.files)]).encode()
        return hashlib.sha256(b"\0".join([facts, text, *more])).hexdigest()
