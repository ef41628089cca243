"""A quicker start and exit for processes that load torch."""

import gc
import sys
from importlib import import_module
from typing import Any


def import_large(name: str) -> Any:
    """Imports a library whose objects are then left out of garbage collection.

    Torch and timm make over half a million that never die. Searching them for cycles, again and again while they load
    and once more at exit, takes a third of a short run.
    """
    if name in sys.modules or not gc.isenabled():
        return import_module(name)
    gc.collect()  # What is garbage now would be frozen too.
    gc.disable()
    try:
        return import_module(name)
    finally:
        gc.freeze()
        gc.enable()
