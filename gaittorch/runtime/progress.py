"""Progress bars, shown only on a terminal and only for work that takes a while."""

import os
from typing import Any

from tqdm.auto import tqdm


def progress_bar(description: str, total: int, unit: str) -> Any:
    hidden = os.environ.get("RANK", "0") != "0" or None  # One bar serves a distributed job.
    return tqdm(desc=description, total=total, unit=unit, disable=hidden, leave=False, delay=0.3)
