"""Opening files on Windows in a way that `os.open` cannot."""

import ctypes
import functools
import os
import sys
from collections.abc import Callable

_GENERIC_READ = 0x80000000
_GENERIC_WRITE = 0x40000000
_SHARE_READ_WRITE_DELETE = 7
_OPEN_EXISTING = 3
_BACKUP_SEMANTICS = 0x02000000
_INVALID_HANDLE = ctypes.c_void_p(-1).value


def open_shared(path: str, *, write: bool = False) -> int:
    """Return a descriptor of a file or a folder. Others may rename or delete it meanwhile, also while it is mapped."""
    if sys.platform != "win32":
        raise NotImplementedError
    import msvcrt

    access = _GENERIC_READ | (_GENERIC_WRITE if write else 0)
    if "\0" in path:
        raise ValueError("embedded null character")
    handle = _create_file()(path, access, _SHARE_READ_WRITE_DELETE, None, _OPEN_EXISTING, _BACKUP_SEMANTICS, None)
    if handle == _INVALID_HANDLE:
        code = ctypes.get_last_error()
        raise OSError(None, ctypes.FormatError(code), path, code)
    return msvcrt.open_osfhandle(handle, os.O_NOINHERIT | (os.O_RDWR if write else os.O_RDONLY))


@functools.cache
def _create_file() -> Callable[..., int]:
    if sys.platform != "win32":
        raise NotImplementedError
    from ctypes.wintypes import DWORD, HANDLE, LPCWSTR, LPVOID

    function = ctypes.WinDLL("kernel32", use_last_error=True).CreateFileW
    function.argtypes = [LPCWSTR, DWORD, DWORD, LPVOID, DWORD, DWORD, HANDLE]
    function.restype = HANDLE
    return function
