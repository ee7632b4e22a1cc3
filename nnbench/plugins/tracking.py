"""Finds out which files a plug-in is made of, by watching what its process reads and loads."""

import os
import re
import shutil
import sys
import sysconfig
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from importlib.machinery import SourceFileLoader
from itertools import pairwise
from pathlib import Path
from typing import Any

import platformdirs

from nnbench.digests import combined_digest, file_digest
from nnbench.paths import PACKAGE, cache_folder
from nnbench.plugins.companions import C_SUFFIXES, with_companions

INSTALLED = re.compile(r"(.*/(?:site|dist)-packages)/([^/]+)")
SYSTEM_FOLDERS = ("/proc", "/sys", "/etc", "/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/share")
SYSTEM_PROGRAMS = ("/bin", "/usr/bin")
SYSTEM_HEADERS = ("/usr/include", "/usr/local/cuda", sysconfig.get_path("include"))
COMPILER_CACHES = {"TRITON_CACHE_DIR": "~/.triton", "CUPY_CACHE_DIR": "~/.cupy"}
STATUS = Path("/proc/self/status")
PYTHON_FOLDERS = (sysconfig.get_path("stdlib"), str(PACKAGE))


def is_in(path: str, folders: Iterable[str]) -> bool:
    return path.startswith(tuple(f"{folder}/" for folder in folders))


def cache_folders() -> list[str]:
    """What a compiler has made of a plug-in's code is not a part of it."""
    theirs = [os.environ.get(name) or os.path.expanduser(path) for name, path in COMPILER_CACHES.items()]  # noqa: PTH111
    return [platformdirs.user_cache_dir(), str(cache_folder().absolute()), *theirs]


def ignore_bytecode() -> None:
    """Python trusts cached bytecode by the size and the second of its source, so it misses a quick edit.

    A loader that cannot give those figures compiles the source. Installed packages keep their bytecode.
    """
    path_stats = SourceFileLoader.path_stats

    def installed_path_stats(loader: SourceFileLoader, path: str) -> Mapping[str, Any]:
        if not (INSTALLED.match(path) or is_in(path, PYTHON_FOLDERS)):
            raise OSError
        return path_stats(loader, path)

    SourceFileLoader.path_stats = installed_path_stats  # type: ignore[method-assign,assignment]


@cache
def installation_records(site: str) -> dict[Path, bytes]:
    """Each distribution's RECORD lists its files with their hashes, so it stands for all of them."""
    return {path: b"\n" + path.read_bytes() for path in Path(site).glob("*.dist-info/RECORD")}


def mapped_code_size() -> bytes:
    """It changes when a native library is loaded, and is much quicker to read than the list of them."""
    return STATUS.read_bytes().partition(b"VmLib:")[2].partition(b"\n")[0]


def mapped_libraries() -> set[str]:
    lines = Path("/proc/self/maps").read_text(errors="surrogateescape").splitlines()
    mappings = (line.split(maxsplit=5) for line in lines)
    return {fields[5] for fields in mappings if len(fields) == 6 and "x" in fields[1]}


class FileTracker:
    """Each file's digest is taken when the file is first read, so a later edit is not credited to the loaded code."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.digests: dict[str, str] = {}
        self.seen = mapped_libraries()  # paths that need no further look
        self.code_size = mapped_code_size()
        self.on_new_file: Callable[[], None] = lambda: None
        others = [
            other for other in (*SYSTEM_FOLDERS, *SYSTEM_PROGRAMS, *cache_folders()) if not folder.is_relative_to(other)
        ]
        self.ignored = (*PYTHON_FOLDERS, *others)
        ignore_bytecode()
        sys.addaudithook(self.observe)

    def observe(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(arguments[0], int):
            path = os.path.abspath(os.fsdecode(arguments[0]))  # noqa: PTH100 (it also resolves "..")
            if arguments[2] & (os.O_WRONLY | os.O_RDWR):  # a log or a build's product
                self.seen.add(path)
            self.notice(path)
        elif event == "ctypes.dlopen" and arguments[0]:  # at once, in case the library crashes
            self.notice(os.path.abspath(os.fsdecode(arguments[0])))  # noqa: PTH100
        elif event == "import" and arguments[1]:  # an extension module
            self.notice(arguments[1])
        elif event == "subprocess.Popen":
            self.notice_command(arguments[1], os.fsdecode(arguments[2] or "."))
        elif event == "os.system":
            self.notice_command(arguments, ".")

    def notice_command(self, command: Iterable[Any], folder: str) -> None:
        """The plug-in starts a program, such as a compiler, which reads the files that the command names."""
        arguments = [os.fsdecode(argument) for argument in command]
        words = [word for argument in arguments for word in dict.fromkeys([argument, *argument.split()])]
        for before, word in pairwise(["", *words]):
            path = os.path.abspath(Path(folder, word.removeprefix("-I")))  # noqa: PTH100
            if before == "-I" or (word.startswith("-I") and word != "-I"):
                self.notice_headers(path)
            elif before != "-o":
                self.notice(path)
        program = shutil.which(words[0]) if words else None
        if program:
            self.notice(os.path.abspath(program))  # noqa: PTH100

    def notice_headers(self, folder: str) -> None:
        if not (INSTALLED.match(folder) or is_in(f"{folder}/", (*self.ignored, *SYSTEM_HEADERS))):
            for header in sorted(Path(folder).rglob("*.h*")):
                self.notice(str(header))

    def notice(self, path: str) -> None:
        if path in self.seen:
            return
        self.seen.add(path)
        installed = INSTALLED.match(path)
        if installed:
            self.add_distribution(installed[1], installed[2])
        elif path.lower().endswith(C_SUFFIXES) and self.is_users(path):
            self.add_source(Path(path))
        elif self.is_users(path):
            self.add(Path(path))

    def is_users(self, path: str) -> bool:
        is_data = os.path.isfile(path) and "/__pycache__/" not in path  # noqa: PTH113 (it never raises)
        return is_data and not is_in(path, self.ignored)

    def add_distribution(self, site: str, top: str) -> None:
        """`top` is a package's folder or a module's file. Whoever lists the distributions does not depend on them."""
        key = f"{site}/{top}/"
        if key in self.seen or top.endswith((".dist-info", ".egg-info")) or top == "__pycache__":
            return
        self.seen.add(key)
        lines = (os.fsencode(f"\n{top}/"), os.fsencode(f"\n{top},"))
        for record, text in installation_records(site).items():
            if any(line in text for line in lines):
                self.add(record)

    def add_source(self, path: Path) -> None:
        for file in with_companions(path):
            self.add(file)

    def add(self, path: Path) -> None:
        self.seen.add(str(path))
        name = str(path.relative_to(self.folder) if self.folder.name and path.is_relative_to(self.folder) else path)
        if name not in self.digests:
            self.digests[name] = file_digest(path)
            self.on_new_file()

    def separate_numba_cache(self) -> None:
        """Numba's cache of a function misses an edit to another file whose functions it calls."""
        os.environ["NUMBA_CACHE_DIR"] = str(cache_folder().absolute() / "plug-ins" / combined_digest(self.digests))

    def snapshot(self) -> tuple[str, tuple[str, ...]]:
        """The digest of the files so far, and their names, after a look at the native libraries."""
        code_size = mapped_code_size()
        if code_size != self.code_size or not code_size:
            self.code_size = code_size
            for path in mapped_libraries():
                if path.startswith("/"):
                    self.notice(path)
        return self.so_far()

    def so_far(self) -> tuple[str, tuple[str, ...]]:
        digests = dict(self.digests)  # the plug-in's threads may go on reading
        return combined_digest(digests), tuple(sorted(digests))
