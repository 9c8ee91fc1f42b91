"""From Python's values to those of a scenario."""

import json
import math
import os
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

from rdmalab.errors import InputError, InputWarning

Path = str | os.PathLike[str]
Scenario = Path | Mapping[str, Any]
Source = tuple[Path, str | None, list[tuple[str, str]]]

MAX_DEPTH = 32


def plain(value: Any, depth: int = 0) -> Any:
    """The same value in JSON's types. A key whose value is None is left out."""
    if depth > MAX_DEPTH:
        raise InputError(f"values nest more than {MAX_DEPTH} deep\n  help: look for one that contains itself")
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, os.PathLike):
        return os.path.abspath(value)
    if isinstance(value, Mapping):
        return {str(key): plain(item, depth + 1) for key, item in value.items() if item is not None}
    if isinstance(value, list | tuple | range):
        return [plain(item, depth + 1) for item in value]
    if isinstance(value, str | bool | int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    raise InputError(
        f"a scenario cannot hold {value!r}\n  help: use dicts, lists, text, numbers and booleans"
    )


def as_typed(value: Any) -> str:
    """A value as it would follow `--set KEY=`."""

    def toml(item: Any) -> str:
        if isinstance(item, dict):
            return "{" + ", ".join(f"{toml(key)} = {toml(inner)}" for key, inner in item.items()) + "}"
        if isinstance(item, list):
            return "[" + ", ".join(map(toml, item)) + "]"
        return json.dumps(item, ensure_ascii=False)

    value = plain(value)
    return value if isinstance(value, str) else toml(value)


def source(scenario: Scenario, settings: Mapping[str, Any] | None, seed: int | None) -> Source:
    overrides = {**(settings or {}), **({} if seed is None else {"seed": seed})}
    typed = [(key, as_typed(value)) for key, value in overrides.items()]
    if isinstance(scenario, Mapping):
        return "scenario", json.dumps(plain(scenario)), typed
    if not isinstance(scenario, str | os.PathLike):
        raise InputError(f"{scenario!r} is not a scenario\n  help: give a file, an example's name or a dict")
    return scenario, None, typed


def is_several(values: Any) -> bool:
    return isinstance(values, Iterable) and not isinstance(values, str | Mapping)


def at_least_one(name: str, count: int | None) -> int | None:
    if count is not None and not 1 <= count < 2**32:
        raise InputError(f"{name}: the value is out of range\n  help: give 1 or more")
    return count


def warn(messages: Iterable[str], depth: int = 1) -> None:
    """Warns at the line that called the function `depth` frames up."""
    for message in messages:
        warnings.warn(message, InputWarning, stacklevel=depth + 2)
