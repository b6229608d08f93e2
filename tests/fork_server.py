"""Runs Python commands as processes that are forked after the slow imports, on POSIX.

Such a process has its own session, environment, working directory, output and exit status.
Use ``subprocess`` to test what a command imports, or what it does at import time.
"""

import gc
import json
import os
import runpy
import signal
import subprocess
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path
from pkgutil import walk_packages

JOB_MODULES = [
    *("gapmend.pipelines.cli", "gapmend.pipelines.jobs.*", "gapmend.pipelines.reporting.*"),
    *("dask.array", "distributed", "scipy.stats"),
]


class ForkServer:
    """Imports ``modules`` once. A name that ends with ``.*`` includes the package's modules."""

    def __init__(self, modules, environment=None):
        options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        command = [sys.executable, "-P", __file__, *modules]
        self.process = subprocess.Popen(command, env=environment, **options)
        self.output_directory = tempfile.TemporaryDirectory()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.communicate()
        self.output_directory.cleanup()

    def send_request(self, **request):
        print(json.dumps(request, default=str), file=self.process.stdin)
        return json.loads(self.process.stdout.readline())

    def start_process(self, command, env, cwd=None, stdout=subprocess.PIPE, stderr=subprocess.PIPE):
        """Like ``Popen``, for a console script or ``python -c``. A stream may be a named file."""

        def get_path(stream):
            if stream != subprocess.PIPE:
                return stream.name
            with tempfile.NamedTemporaryFile(dir=self.output_directory.name, delete=False) as file:
                return file.name

        paths = [get_path(stdout)]
        paths.append(paths[0] if stderr == subprocess.STDOUT else get_path(stderr))
        request = {"command": command, "environment": dict(env), "directory": cwd or Path.cwd()}
        return ForkedProcess(self, self.send_request(**request, output_paths=paths), paths)


class ForkedProcess:
    """The part of ``Popen``'s interface that the tests use."""

    def __init__(self, server, pid, output_paths):
        self.server, self.pid, self.output_paths, self.returncode = server, pid, output_paths, None

    def poll(self):
        if self.returncode is None:
            self.returncode = self.server.send_request(pid=self.pid)
        return self.returncode

    def wait(self, timeout=300):
        deadline = time.monotonic() + timeout
        while self.poll() is None:
            if time.monotonic() > deadline:
                raise TimeoutError(f"process {self.pid} did not exit in {timeout} seconds")
            time.sleep(0.05)
        return self.returncode

    def communicate(self, timeout=300):
        self.wait(timeout)
        return tuple(Path(path).read_text() for path in self.output_paths)

    def kill(self):
        if self.poll() is None:
            os.kill(self.pid, signal.SIGKILL)


def import_modules(names):
    gc.disable()
    for name in names:
        module = import_module(name.removesuffix(".*"))
        if name.endswith(".*"):
            for submodule in walk_packages(module.__path__, f"{module.__name__}."):
                import_module(submodule.name)
    gc.freeze()
    gc.enable()


def serve_requests():
    """Return a request in each child process, and None in the server once stdin is closed."""
    for request in map(json.loads, sys.stdin):
        if "pid" in request:
            pid, status = os.waitpid(request["pid"], os.WNOHANG)
            reply = os.waitstatus_to_exitcode(status) if pid else None
        elif not (reply := os.fork()):
            return request
        print(json.dumps(reply), flush=True)
    return None


def run_command(command, environment, directory, output_paths):
    os.setsid()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    for descriptor, path in enumerate([os.devnull, *output_paths]):
        os.dup2(opened := os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT), descriptor)
        os.close(opened)
    os.chdir(directory)
    os.environ.clear()
    os.environ.update(environment)
    if context := sys.modules.get("prefect.context"):  # It reads the environment on import.
        context.refresh_global_settings_context()
    if command[:2] == [sys.executable, "-c"]:
        sys.argv = ["-c", *command[3:]]
        exec(command[2], {"__name__": "__main__"})
    else:
        sys.argv = command
        runpy.run_path(command[0], run_name="__main__")


if __name__ == "__main__":
    import_modules(sys.argv[1:])
    if child_request := serve_requests():
        run_command(**child_request)
