"""Progress bars for fits."""

import contextlib
from collections.abc import Callable, Iterator

from fastml._extras import require_module


@contextlib.contextmanager
def open_progress_bar(verbose: int, title: str, total: int) -> Iterator[Callable[[str, float], None] | None]:
    """If `verbose`, a function that counts one iteration and shows a named value. The bar needs a terminal."""
    if not verbose:
        yield None
        return
    tqdm = require_module("tqdm", "verbose")
    with tqdm.tqdm(desc=title, total=total, disable=None) as bar:

        def advance_bar(name: str, value: float) -> None:
            bar.set_postfix({name: value}, refresh=False)
            bar.update()

        yield advance_bar
