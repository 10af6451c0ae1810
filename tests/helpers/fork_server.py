"""A stand-in for `python` that starts in a moment, by forking from a server that has PyTorch loaded.

A new interpreter takes seconds to import PyTorch, and the tests start dozens. The stand-in's process
has its own arguments, environment, folder and open files, and imports sed_nb for itself.
"""

import atexit
import fcntl
import gc
import json
import os
import runpy
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import types
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path

# Not matplotlib, which picks its backend on import, nor transformers, whose absence is tested.
PRELOADED = """
torch torch._dynamo torch.distributed.launcher torch.distributed.tensor torchaudio accelerate numba
pandas pydantic scipy.signal scipy.sparse.csgraph scipy.stats bs4 submitit ipykernel.kernelapp papermill
librosa.core.spectrum librosa.feature.spectral ipywidgets
"""
MOST_FILES = 200


@contextmanager
def serving():
    """Yields the path of the stand-in. Only Linux forks safely; elsewhere it is Python itself."""
    if sys.platform != "linux":
        yield sys.executable
        return
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        python, address = Path(folder, "python"), f"{folder}/socket"
        client = shlex.join([sys.executable, "-IS", __file__, "ask", address])
        python.write_text(f'#!/bin/sh\nexec {client} "$@"\n')
        python.chmod(0o700)
        listener.bind(address)
        listener.listen()
        command = [sys.executable, "-P", __file__, "serve", str(listener.fileno()), python]
        options = {"stdin": subprocess.PIPE, "start_new_session": True}
        with subprocess.Popen(command, pass_fds=[listener.fileno()], **options):
            yield str(python)


def ask(address, *arguments):
    """Have the server run `python ARGUMENTS`. Signals go to that process, and it dies with this one."""
    files = [int(path.name) for path in [*Path("/proc/self/fd").iterdir()] if path.is_symlink()]
    request = json.dumps([arguments, dict(os.environ), os.getcwd(), files])
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(address)
        socket.send_fds(server, [b"."], files)
        server.sendall(f"{request}\n".encode())
        answers = server.makefile()
        pid = int(answers.readline())
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda number, _: os.kill(pid, number))
        if not (status := answers.readline()):
            signal.raise_signal(signal.SIGKILL)
    sys.exit(int(status))


def die_at_end_of(descriptor):
    def watch():
        os.read(descriptor, 1)
        signal.raise_signal(signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()


def serve(descriptor, python):
    """Fork for each request. The libraries are imported at the first."""
    die_at_end_of(0)
    sys.executable, listener = python, socket.socket(fileno=int(descriptor))
    while True:
        with listener.accept()[0] as client:
            for name in PRELOADED.split():
                import_module(name)
            gc.freeze()
            signal.signal(signal.SIGCHLD, lambda *_: reap())
            if os.fork() == 0:
                listener.close()
                answer(socket.socket(fileno=out_of_the_way(client.detach())))


def reap():
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def out_of_the_way(descriptor):
    """Move an open file to a number that is higher than any of the client's."""
    moved = fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, MOST_FILES)
    os.close(descriptor)
    return moved


def search_path():
    return [os.path.abspath(p) for p in os.environ.get("PYTHONPATH", "").split(os.pathsep) if p]


def answer(client):
    """Become the process that the `client` asks for, and end as Python would."""
    status = 1
    try:
        received = [out_of_the_way(own) for own in socket.recv_fds(client, 1, MOST_FILES)[1]]
        arguments, environment, folder, files = json.loads(client.makefile().readline())
        for descriptor, number in zip(received, files, strict=True):
            os.dup2(descriptor, number)
            os.close(descriptor)
        libraries = [path for path in sys.path if path not in search_path()]
        os.environ.clear()
        os.environ.update(environment)
        os.chdir(folder)
        sys.path[:] = search_path() + libraries
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        client.sendall(b"%d\n" % os.getpid())
        die_at_end_of(client.fileno())
        run(arguments)
        status = 0
    except SystemExit as stop:
        if isinstance(stop.code, int | None):
            status = stop.code or 0
        else:
            print(stop.code, file=sys.stderr)
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        try:
            atexit._run_exitfuncs()
            sys.__stdout__.flush()
            client.sendall(b"%d\n" % status)
        finally:
            os._exit(status)


def run(arguments):
    """Python's command line: [-B] [-P] [-u] [-X...] (-c CODE | -m MODULE | SCRIPT) ARGUMENTS."""
    flags = []
    while arguments[0].startswith(("-B", "-P", "-u", "-X")):
        flags.append(arguments.pop(0))
    kind = arguments.pop(0) if arguments[0] in ("-c", "-m") else "script"
    sys.argv = arguments
    if "-P" not in flags:
        sys.path.insert(0, os.path.dirname(arguments[0]) if kind == "script" else os.getcwd())
    if kind == "-c":
        sys.modules["__main__"] = main = types.ModuleType("__main__")
        exec(arguments[0], vars(main))
    elif kind == "-m":
        runpy.run_module(arguments[0], run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(arguments[0], run_name="__main__")


if __name__ == "__main__":
    {"ask": ask, "serve": serve}[sys.argv[1]](*sys.argv[2:])
