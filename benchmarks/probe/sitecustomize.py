"""Instruments each Python process of a measured command, which has this directory in PYTHONPATH.

Every task, and every stage of the client, appends its CPU time and store requests to a file in
the directory GAPMEND_PROBE. A process must run one task at a time for the attribution to hold.
"""

import atexit
import json
import os
import re
import time
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import wrapt

_counts = Counter[str]()  # cumulative, in this process
_S3_KINDS = {"get_object": "read", "put_object": "write", "upload_part": "write"}


def write_record(kind: str, name: str, **fields: float) -> None:
    with Path(os.environ["GAPMEND_PROBE"], f"{os.getpid()}.jsonl").open("a") as file:
        print(json.dumps({"kind": kind, "name": name, **fields}), file=file)


def record_call(kind: str, name: str, function: Callable[[], Any]) -> Any:
    counts, cpu, wall = _counts.copy(), time.process_time(), time.perf_counter()
    try:
        return function()
    finally:
        seconds = {"cpu": time.process_time() - cpu, "wall": time.perf_counter() - wall}
        write_record(kind, name, **seconds, **(_counts - counts))


def count_request(kind: str, byte_count: int = 0) -> None:
    _counts.update({f"{kind}s": 1, f"{kind} bytes": byte_count})


def patch(module: str, attribute: str) -> Callable[[Callable], None]:
    """Wrap ``attribute`` once ``module`` is imported, so that the order of imports is unchanged."""

    def register(wrapper: Callable) -> None:
        def call_wrapper(wrapped: Callable, _instance: object, args: tuple, kwargs: dict) -> Any:
            return wrapper(partial(wrapped, *args, **kwargs), *args, **kwargs)

        hook = partial(wrapt.wrap_function_wrapper, name=attribute, wrapper=call_wrapper)
        wrapt.register_post_import_hook(hook, module)

    return register


@patch("gapmend.pipelines.execution.rounds", "_run_task")
def record_task(call: Callable, *args: Any) -> Any:
    return record_call("task", re.sub(r"-\d+/\d+$", "", args[3]), call)


@patch("gapmend.pipelines.jobs.stages", "StageExecutor.run_stage")
def record_stage(call: Callable, name: str, *_: object) -> Any:
    if name == "read":
        write_record("start-up", "imports", cpu=time.process_time())
        atexit.register(lambda: write_record("exit", "client", cpu=time.process_time()))
    return record_call("stage", name, call)


@patch("gapmend.pipelines.execution.cluster", "open_runner")
def record_cluster_start(call: Callable[[], AbstractContextManager], *_: object) -> Any:
    class Context(ExitStack):
        def __enter__(self) -> Any:
            return record_call("start-up", "cluster", lambda: self.enter_context(call()))

    return Context()


@patch("zarr.storage", "LocalStore.get")
async def count_local_get(call: Callable, *_: object, **__: object) -> Any:
    count_request("read", len((value := await call()) or b""))
    return value


@patch("zarr.storage", "LocalStore._set")
async def count_local_set(call: Callable, _key: str, value: bytes, **_: object) -> None:
    count_request("write", len(value))
    await call()


@patch("fsspec.implementations.local", "LocalFileSystem.ls")
def count_local_listing(call: Callable, *_: object, **__: object) -> Any:
    count_request("other")
    return call()


@patch("fsspec.implementations.local", "LocalFileSystem._open")
def count_local_open(call: Callable, _path: str, mode: str = "rb", **_: object) -> Any:
    count_request("read" if "r" in mode else "write")
    return call()


@patch("fsspec.implementations.local", "LocalFileOpener.read")
def count_local_read(call: Callable, *_: object) -> bytes:
    _counts["read bytes"] += len(data := call())
    return data


@patch("fsspec.implementations.local", "LocalFileOpener.write")
def count_local_write(call: Callable, *_: object) -> int:
    _counts["write bytes"] += (size := call())
    return size


@patch("s3fs.core", "S3FileSystem._call_s3")
async def count_s3_request(call: Callable, method: str, *_: object, **options: Any) -> Any:
    count_request(kind := _S3_KINDS.get(method, "other"), len(options.get("Body", b"")))
    response = await call()
    _counts["read bytes"] += response["ContentLength"] if kind == "read" else 0
    return response


@patch("s3fs.core", "S3FileSystem.call_s3")  # Open files use it, and it bypasses the patch above.
def count_s3_file_request(call: Callable, method: str, *_: object, **options: Any) -> Any:
    count_request(_S3_KINDS.get(method, "other"), len(options.get("Body", b"")))
    return call()
