"""Progress bars, shown only on a terminal and only for work that takes a while."""

from typing import Any

from tqdm.auto import tqdm


def progress_bar(description: str, total: int, unit: str) -> Any:
    return tqdm(desc=description, total=total, unit=unit, disable=None, leave=False, delay=0.3)
