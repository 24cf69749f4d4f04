"""Run a Linux program from Wine, and wait for it: the tests' way to the cross compiler."""

import ctypes
import os
import re
import sys

wine = ctypes.CDLL("kernel32").wine_get_unix_file_name
wine.argtypes, wine.restype = [ctypes.c_wchar_p], ctypes.c_char_p


def for_linux(argument: str) -> bytes:
    if path := re.fullmatch(r"(-\w)?([A-Z]:.*)", argument):
        return os.fsencode(path[1] or "") + wine(path[2])
    return os.fsencode(argument)


command = (ctypes.c_char_p * len(sys.argv))(*map(for_linux, sys.argv[1:]))  # ends with NULL
sys.exit(ctypes.CDLL("ntdll")["__wine_unix_spawnvp"](command, True))
