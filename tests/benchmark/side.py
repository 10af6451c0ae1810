"""What runs in each side's process. It imports no library, so a side holds only those it uses.

A side is a generator. It prepares and warms up, then does the work once for each `next`. It yields
how many units of work that was, and any scores; or a `Turn` that another process timed.
"""

import os
import pkgutil
import resource
import time
from typing import NamedTuple


class Turn(NamedTuple):
    seconds: float  # for one unit of work
    scores: list[float]
    peak: int  # bytes, in the largest process so far


def call(name, *arguments):
    return pkgutil.resolve_name(name)(*arguments)


def prepare(name, argument, options):
    global work
    os.chdir(options.folder)
    work = call(name, argument, options)
    next(work)


def turn():
    time.sleep(0.3)  # until the other side's threads have stopped spinning
    started = time.perf_counter()
    if isinstance(done := next(work), Turn):
        return done
    units, *scores = done
    seconds = (time.perf_counter() - started) / units
    whose = resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN
    return Turn(seconds, scores, 1024 * max(resource.getrusage(who).ru_maxrss for who in whose))
