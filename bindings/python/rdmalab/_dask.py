"""Runs on a Dask cluster. Workers need rdmalab, and no shared file system."""

from __future__ import annotations

import functools
import hashlib
import json
import os
import pathlib
import tempfile
from typing import TYPE_CHECKING, Any

from rdmalab import _native
from rdmalab.errors import MachineError

if TYPE_CHECKING:
    from distributed import Client, Future


@functools.cache
def build() -> str:
    """People change the simulator without changing its version, and stored points speak for one build."""
    digest = hashlib.sha256(pathlib.Path(_native.__file__).read_bytes()).hexdigest()
    return f"{_native.VERSION}+{digest[:12]}"


def run_missing(client: Client, points: _native.Sweep | _native.Study, threads: int) -> None:
    """Stores each point as it comes back, so that an interrupted sweep keeps those."""
    from distributed import as_completed

    contents: dict[str, Future[bytes]] = {}
    waiting: dict[Future[str], tuple[int, str]] = {}

    def content_of(path: str) -> Future[bytes]:
        # A task, unlike scattered data, is run again if its worker dies.
        if path not in contents:
            data = pathlib.Path(path).read_bytes()
            contents[path] = client.submit(
                bytes, data, key=f"rdmalab-input-{hashlib.sha256(data).hexdigest()}"
            )
        return contents[path]

    try:
        for index in points.missing():
            fingerprint, name, keys, inputs = points.parcel(index)
            files = [(path, content_of(path)) for path in map(os.path.realpath, inputs)]
            task = client.submit(run_point, build(), name, keys, files, threads, pure=False)
            waiting[task] = index, fingerprint
        for task in as_completed(list(waiting), raise_errors=False):
            index, fingerprint = waiting.pop(task)
            if task.cancelled():
                points.refuse(index, "the cluster cancelled this point")
            elif error := task.exception():
                points.refuse(index, f"{type(error).__name__}: {error}")
            else:
                points.store(index, fingerprint, task.result())
    finally:
        if waiting and client.status == "running":
            client.cancel(list(waiting))


def run_point(wanted: str, name: str, keys: str, files: list[tuple[str, bytes]], threads: int) -> str:
    """Runs a resolved scenario, whose paths are absolute, on copies of its files."""
    if wanted != build():
        raise MachineError(f"this worker has rdmalab {build()}, and the client {wanted}; install one wheel")
    folders = tuple({os.path.dirname(path) for path, _ in files})
    with tempfile.TemporaryDirectory(prefix="rdmalab-") as root:

        def moved(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: moved(item) for key, item in value.items()}
            if isinstance(value, list):
                return [moved(item) for item in value]
            if isinstance(value, str) and value.startswith(folders):
                return os.path.join(root, os.path.splitdrive(value)[1].lstrip("/\\"))
            return value

        for path, data in files:
            copy = pathlib.Path(moved(path))
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(data)
        runs = _native.Runs.run((f"{name}.toml", json.dumps(moved(json.loads(keys))), []), threads, None)
    return runs.json()
