"""The field tools. Each returns what its command prints with `--json`, and takes its options as keywords."""

import json
import os
import pathlib
import tempfile
from collections.abc import Iterable, Mapping
from typing import Any

from rdmalab import _native
from rdmalab._input import Path, warn


def call(command: str, operands: Iterable[Path], options: Mapping[str, Any]) -> Any:
    arguments = ["rdmalab", *command.split(), "--json"]
    for name, given in options.items():
        flag = "--" + name.replace("_", "-")
        for value in given if isinstance(given, list | tuple) else [given]:
            if value is not None and value is not False:
                arguments.append(flag if value is True else f"{flag}={value}")
    output, warnings = _native.call([*arguments, "--", *(os.fspath(name) for name in operands)])
    warn(warnings, depth=2)
    return json.loads(output)


def doctor(*files: Path, text: str | None = None, **options: Any) -> dict[str, Any]:
    """Judges links from the output of diagnostic tools, in files or as `text`."""
    with tempfile.TemporaryDirectory(prefix="rdmalab-") as folder:
        pasted = pathlib.Path(folder, "text")
        pasted.write_text(text or "", encoding="utf-8")
        return dict(call("doctor", files if text is None else [*files, pasted], options))


def fabric_check(dump: Path, *, out: Path | None = None, **options: Any) -> dict[str, Any]:
    """Checks a fabric's dump, or a scenario's routes. With `out`, the report is written there."""
    with tempfile.TemporaryDirectory(prefix="rdmalab-") as folder:
        return dict(call("fabric check", [dump], {"out": out or folder, **options}))


def switch_check(*files: Path, **options: Any) -> dict[str, Any]:
    """Checks a SONiC switch's lossless settings, and those of its adapters."""
    return dict(call("switch check", files, options))
