"""Progress reports: a bar in a terminal, and a line now and then in a log or a notebook."""

import os
import sys

from tqdm import tqdm

_SECONDS_BETWEEN_LINES = 10.0


class _Lines(tqdm):
    """Writes whole lines, since only a terminal can redraw a bar."""

    _reported_at = 0.0

    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        elapsed = self.format_dict["elapsed"]
        if msg is None and elapsed >= self._reported_at + _SECONDS_BETWEEN_LINES:
            self._reported_at = elapsed
            print(self, file=self.fp, flush=True)
        return False  # there is nothing for `close` to erase

    def clear(self, nolock: bool = False) -> None:
        pass


def progress_bar(total: int, description: str, shown: bool) -> tqdm:
    """A tqdm bar on standard error, which a short job never shows and `TQDM_DISABLE=1` hides."""
    # tqdm reads the variable only when it is imported, and an explicit `disable` overrides it.
    hidden = not shown or os.environ.get("TQDM_DISABLE", "").lower() not in ("", "0", "false")
    options = {"total": total, "desc": description, "disable": hidden, "leave": False, "delay": 0.5}
    if sys.stderr.isatty():
        return tqdm(**options)
    return _Lines(**options, bar_format="{desc}: {n_fmt}/{total_fmt} [{elapsed}<{remaining}]")
