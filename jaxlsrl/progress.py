"""Progress bars."""

from typing import Any

from tqdm import tqdm


def progress_bar(total: int, description: str, shown: bool) -> Any:
    """A tqdm bar, in plain text so that notebooks need no widgets. It clears itself when closed."""
    return tqdm(total=total, desc=description, disable=not shown, leave=False, delay=0.5)
