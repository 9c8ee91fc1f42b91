"""`explain` and `tune`."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from rdmalab import _dask, _native
from rdmalab._input import Path, Scenario, as_typed, at_least_one, is_several, source, warn
from rdmalab._results import Json, _embedded
from rdmalab.errors import InputError

if TYPE_CHECKING:
    from distributed import Client


@dataclass(frozen=True, repr=False)
class _Answer:
    summary: Json
    """What the command prints with `--json`."""
    _text: str = field(compare=False)
    _page: str = field(compare=False)

    def html(self) -> str:
        """The report, which works offline."""
        return self._page

    def __repr__(self) -> str:
        return self._text

    def _repr_html_(self) -> str:
        return _embedded(self._page)


@dataclass(frozen=True, repr=False)
class Explanation(_Answer):
    """What each cause cost, and what each remedy gained."""

    time_us: float | None
    causes: list[Json]
    """Each with its `kind`, `where` and `cost_us`, the costliest first."""
    remedies: list[Json]
    """Each with its `settings` and `time_us`, the best first."""


@dataclass(frozen=True, repr=False)
class Tuning(_Answer):
    """The best settings that were found and confirmed."""

    before_us: float | None
    after_us: float | None
    settings: dict[str, str]
    """The keys that changed, which `run` takes as they are."""
    files: dict[str, str]
    """The content of each file to deploy, by its name."""


def _finish(
    start: Callable[[Path], _native.Study], threads: int | None, out: Path | None, client: Client | None
) -> tuple[Json, str, str, dict[str, str]]:
    at_least_one("threads", threads)
    with tempfile.TemporaryDirectory(prefix="rdmalab-") as scratch:
        study = start(out or scratch)
        while not (finished := study.advance(None if client else threads or os.cpu_count() or 1)):
            if client:
                _dask.run_missing(client, study, threads or 1)
    document, text, page, files, warnings = finished
    warn(warnings, depth=2)
    return json.loads(document), text, page, dict(files)


def explain(
    scenario: Scenario,
    settings: Mapping[str, Any] | None = None,
    *,
    seeds: int = 5,
    seed: int | None = None,
    threads: int | None = None,
    out: Path | None = None,
    client: Client | None = None,
) -> Explanation:
    """Runs a scenario again without each suspect and with each remedy, each with `seeds` seeds.

    `threads`, `out` and `client` are as for `sweep`.
    """
    if not 1 <= seeds <= 1000:
        raise InputError("seeds: the value is out of range\n  help: give from 1 to 1000")
    given = source(scenario, settings, seed)
    result, text, page, _ = _finish(
        lambda path: _native.Study.explain(given, seeds, path), threads, out, client
    )
    return Explanation(result, text, page, result["time_us"], result["causes"], result["remedies"])


def tune(
    scenario: Scenario,
    settings: Mapping[str, Any] | None = None,
    *,
    runs: int = 60,
    goal: Literal["time", "tail"] | None = None,
    max_pauses: int | None = None,
    max_drops: int | None = None,
    fix: str | Iterable[str] = (),
    free: Mapping[str, Iterable[Any]] | None = None,
    ports: str | Iterable[str] = (),
    seed: int | None = None,
    threads: int | None = None,
    out: Path | None = None,
    client: Client | None = None,
) -> Tuning:
    """Searches RoCE's settings in at most `runs` runs, and confirms the winner on fresh seeds.

    The keys in `fix` keep their values, and those in `free` take the values listed.
    `threads`, `out` and `client` are as for `sweep`.
    """
    at_least_one("runs", runs)
    for name, limit in [("max_pauses", max_pauses), ("max_drops", max_drops)]:
        if limit is not None and not 0 <= limit < 2**63:
            raise InputError(f"{name}: the value is out of range\n  help: give 0 or more")
    keys, names = (items.split(",") if isinstance(items, str) else list(items) for items in (fix, ports))
    lists = {key: values if is_several(values) else [values] for key, values in (free or {}).items()}
    axes = [(key, [as_typed(value) for value in values]) for key, values in lists.items()]
    search = (runs, goal, max_pauses, max_drops, keys, axes, names)
    given = source(scenario, settings, seed)
    result, text, page, files = _finish(
        lambda path: _native.Study.tune(given, search, path), threads, out, client
    )
    changed = dict(setting.split("=", 1) for setting in result["settings"])
    return Tuning(result, text, page, result["before_us"], result["after_us"], changed, files)
