"""Start-up times, each in a new process."""

import subprocess
import sys
import sysconfig
from pathlib import Path


def _repeat(*command):
    while True:
        subprocess.run(command, check=True, capture_output=True)
        yield [1]


def python(code, options):
    return _repeat(sys.executable, "-c", code)


def command(arguments, options):
    return _repeat(Path(sysconfig.get_path("scripts"), "sed-nb"), *arguments.split())
