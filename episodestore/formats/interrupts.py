"""Ctrl-C during an import or an export: it always stops the work, whatever a library does with it.

Python raises KeyboardInterrupt wherever it happens to be. In one of h5py's destructors or callbacks it is then
printed and dropped, or comes out as another error, which would pass for damage in the file.
"""

import contextlib
import signal
import sys
import threading
from collections.abc import Callable, Iterator

_pressed = threading.Event()


def check() -> None:
    """Raise KeyboardInterrupt if Ctrl-C was pressed. Call it often, and before anything is made final."""
    if _pressed.is_set() and threading.current_thread() is threading.main_thread():
        raise KeyboardInterrupt from None


@contextlib.contextmanager
def watched(*, at_once: bool) -> Iterator[None]:
    """Remember Ctrl-C for `check`, and end the block with it. A program's own handler is left alone.

    Without `at_once`, only a second Ctrl-C raises anywhere else, so no library is stopped in mid-write.
    """
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return

    def on_press(*_: object) -> None:
        again = _pressed.is_set()
        _pressed.set()
        if at_once or again:
            raise KeyboardInterrupt

    with contextlib.ExitStack() as undo:
        undo.callback(_pressed.clear)
        for name in ("unraisablehook", "excepthook"):  # Cython reports a dropped exception to both.
            undo.callback(setattr, sys, name, getattr(sys, name))
            setattr(sys, name, _quiet_once_pressed(getattr(sys, name)))
        undo.callback(signal.signal, signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGINT, on_press)
        try:
            yield
        except Exception:
            check()
            raise
        check()


def _quiet_once_pressed(hook: Callable[..., object]) -> Callable[..., None]:
    def report(*arguments: object) -> None:
        if not _pressed.is_set():
            hook(*arguments)

    return report
