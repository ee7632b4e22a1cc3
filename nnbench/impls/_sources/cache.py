"""Keeps builds in the user's cache folder. An entry that is damaged, or cannot be written, costs only time."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from nnbench.paths import cache_folder

MOST_BYTES = 256 << 20  # each problem has a build of its own, so fuzzing would fill a disk
CHECKSUM_BYTES = hashlib.sha256().digest_size
BUILDS_BETWEEN_PRUNINGS = 64  # on average


def builds_folder() -> Path:
    return cache_folder() / "builds"


def checksum(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()


def cached(key_now: Callable[[], str | None], build: Callable[[], bytes]) -> bytes:
    """`key_now` gives the digest of all that the build would read, or None where that is not known."""
    key = key_now()
    if key is None:
        return build()
    entry = builds_folder() / key
    with suppress(OSError):
        stored = entry.read_bytes()
        if stored[:CHECKSUM_BYTES] == checksum(key, stored[CHECKSUM_BYTES:]):
            return stored[CHECKSUM_BYTES:]
    content = build()
    if key_now() == key:  # otherwise a file was edited meanwhile, and the build may be of either version
        with suppress(OSError):
            entry.parent.mkdir(parents=True, exist_ok=True)
            # A reader that comes in between finds a wrong checksum, and builds for itself.
            entry.write_bytes(checksum(key, content) + content)
            if int(key, 16) % BUILDS_BETWEEN_PRUNINGS == 0:
                prune()
    return content


def prune() -> None:
    """Deletes the oldest entries until the rest fit."""
    with os.scandir(builds_folder()) as entries:
        newest_first = sorted(entries, key=lambda entry: -entry.stat().st_mtime)
    total = 0
    for entry in newest_first:
        total += entry.stat().st_size
        if total > MOST_BYTES:
            Path(entry).unlink(missing_ok=True)
