"""Where --batch and --load look for a file."""

from pathlib import Path

from nnbench.drivers.base import Driver
from nnbench.errors import suggestion
from nnbench.paths import SHIPPED, user_path
from nnbench.script.tokens import Token


def shipped_folders(driver: Driver | None) -> list[Path]:
    own = [SHIPPED / "inputs" / (driver.primitive or driver.name)] if driver else []
    return [SHIPPED / "batches", *own, SHIPPED / "inputs"]


def file_names(folders: list[Path]) -> list[str]:
    return [path.name for folder in folders for path in folder.glob("*") if path.is_file()]


def find_file(name: str, token: Token, driver: Driver | None) -> Path:
    """Beside the file that names it, in the working folder, then among those shipped. A pipe will do."""
    folders = [*([token.file.parent] if token.file else []), Path(), *shipped_folders(driver)]
    try:
        for folder in folders:
            if (path := folder / user_path(name)).is_file() or path.is_fifo():
                return path
    except (OSError, ValueError) as error:
        raise token.error(f"not a usable file name: {error}") from None
    hint = suggestion(name, file_names(folders))
    raise token.error(f"no such file here, or among the shipped batches and inputs{hint}")
