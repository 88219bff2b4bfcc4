"""Progress bars."""

from typing import Any


def progress_bar(total: int, description: str, shown: bool) -> Any:
    """A tqdm bar that suits a terminal or a notebook, and clears itself when closed."""
    from tqdm.auto import tqdm  # imported late, since it is slow to load in a notebook

    return tqdm(total=total, desc=description, disable=not shown, leave=False, delay=0.5)
