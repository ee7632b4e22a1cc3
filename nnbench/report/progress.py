"""The progress bar of a terminal."""

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn, TimeRemainingColumn


class Bar:
    def __init__(self, total: int | None, timed: bool) -> None:
        """While kernels are timed, it is drawn only between tests, so that it takes no core from them."""
        time_left = (TimeRemainingColumn(), TextColumn("left")) if total else ()
        self.timed = timed
        self.progress = Progress(
            BarColumn(bar_width=30),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
            *time_left,
            TextColumn("{task.description}", style="red"),
            console=Console(markup=False, highlight=False, emoji=False, soft_wrap=False),
            auto_refresh=not timed,
            refresh_per_second=4,
            speed_estimate_period=600,
            transient=True,
        )
        self.task = self.progress.add_task("", total=total)
        self.progress.start()

    def advance(self, failures: int) -> None:
        description = f"{failures} failed" if failures else ""
        self.progress.update(self.task, advance=1, description=description, refresh=self.timed)

    def print(self, text: str) -> None:
        self.progress.console.print(text, soft_wrap=True)

    def close(self) -> None:
        self.progress.stop()
