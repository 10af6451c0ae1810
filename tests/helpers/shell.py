"""Run a script in real bash, with some of its programs answered by functions in this process."""

import os
import shlex
import subprocess
from contextlib import redirect_stdout
from pathlib import Path

# Sends its name and arguments as one line, then waits for a status and the text to print.
SHIM = """#!/bin/bash
words=("${0##*/}" "$@")
echo "${words[@]@Q}" >&"$REQUESTS"
read -r status <&"$REPLIES"
cat "$PRINTED"
exit "$status"
"""


def install(folder, names):
    """Put a shim for each named program into a folder."""
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        (folder / name).write_text(SHIM)
        (folder / name).chmod(0o755)


def bash(script, programs):
    """The script's exit status. `programs` maps a shim's name to a function of its arguments."""
    (requests, their_requests), (their_replies, replies) = os.pipe(), os.pipe()
    printed, theirs = Path(".printed").resolve(), (their_requests, their_replies)
    ends = {"REQUESTS": str(their_requests), "REPLIES": str(their_replies), "PRINTED": str(printed)}
    command = ["bash", "-euo", "pipefail", "-c", script]
    with subprocess.Popen(command, env=os.environ | ends, pass_fds=theirs) as shell:
        for end in theirs:
            os.close(end)
        with open(requests) as asked, open(replies, "w", buffering=1) as answers:
            for line in asked:
                name, *arguments = shlex.split(line)
                with open(printed, "w") as text, redirect_stdout(text):
                    status = programs[name](arguments)
                print(status or 0, file=answers)
                assert not status, f"{line.strip()} exited with {status}"  # bash lets `a && b` fail
    return shell.returncode
