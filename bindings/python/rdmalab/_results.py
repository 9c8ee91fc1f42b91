"""What `run`, `compare` and `sweep` return."""

from __future__ import annotations

import html
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, overload

import numpy

from rdmalab import _native

if TYPE_CHECKING:
    import pandas
    import polars

Json = dict[str, Any]
Library = Literal["pandas", "polars"]


def _embedded(page: str) -> str:
    """A frame keeps the report's styles and scripts apart from the notebook's."""
    style = "width:100%;height:900px;border:0"
    return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(page)}"></iframe>'


def _frame(columns: Mapping[str, Any], words: Mapping[str, list[str]], library: Library) -> Any:
    """A column that is in `words` holds indices into them."""
    if library == "pandas":
        import pandas

        texts = {
            name: pandas.Categorical.from_codes(columns[name], pandas.Index(words[name])) for name in words
        }
        return pandas.DataFrame({**columns, **texts}, copy=False)
    if library == "polars":
        import polars

        names = {
            name: polars.Series(words[name], dtype=polars.Categorical).gather(columns[name]) for name in words
        }
        return polars.DataFrame({**columns, **names}, nan_to_null=True, strict=False)
    raise ValueError(f"the library is 'pandas' or 'polars', not {library!r}")


def _rows(rows: list[Json], library: Library) -> Any:
    names = dict.fromkeys(name for row in rows for name in row)
    return _frame({name: [row.get(name) for row in rows] for name in names}, {}, library)


class Run:
    """One simulation. Its tables have the columns of the command's CSV files."""

    def __init__(self, runs: _native.Runs, index: int, summary: Json) -> None:
        self._runs, self._index = runs, index
        self.summary = summary
        """As `rdmalab run --json` prints it."""

    @property
    def outcome(self) -> str:
        return str(self.summary["outcome"])

    @property
    def resolved(self) -> str:
        """The scenario as TOML, with every default filled in."""
        return self._runs.resolved(self._index)

    @overload
    def flows(self, library: Literal["pandas"] = ...) -> pandas.DataFrame: ...
    @overload
    def flows(self, library: Literal["polars"]) -> polars.DataFrame: ...
    def flows(self, library: Library = "pandas") -> Any:
        """A row for each flow."""
        return self._table("flows", library)

    @overload
    def ports(self, library: Literal["pandas"] = ...) -> pandas.DataFrame: ...
    @overload
    def ports(self, library: Literal["polars"]) -> polars.DataFrame: ...
    def ports(self, library: Library = "pandas") -> Any:
        """A row for each port."""
        return self._table("ports", library)

    @overload
    def timeline(self, library: Literal["pandas"] = ...) -> pandas.DataFrame: ...
    @overload
    def timeline(self, library: Literal["polars"]) -> polars.DataFrame: ...
    def timeline(self, library: Library = "pandas") -> Any:
        """A row for each interval of the whole fabric, and of the ports and flows that matter most."""
        return self._table("timeline", library)

    @overload
    def monitor(self, library: Literal["pandas"] = ...) -> pandas.DataFrame: ...
    @overload
    def monitor(self, library: Literal["polars"]) -> polars.DataFrame: ...
    def monitor(self, library: Library = "pandas") -> Any:
        """A row for each sample of the flows and ports that `[[monitor]]` names."""
        return self._table("monitor", library)

    @overload
    def slowdown_by_size(self, library: Literal["pandas"] = ...) -> pandas.DataFrame: ...
    @overload
    def slowdown_by_size(self, library: Literal["polars"]) -> polars.DataFrame: ...
    def slowdown_by_size(self, library: Library = "pandas") -> Any:
        """A row for each class of flow sizes, with the statistics of its slowdowns."""
        return _rows(self.summary["slowdown_by_size"], library)

    def html(self) -> str:
        """The report, which works offline."""
        return self._runs.html(self._index)

    def _table(self, name: str, library: Library) -> Any:
        table = self._runs.table(self._index, name)
        columns = {name: numpy.frombuffer(values, dtype) for name, dtype, values, _ in table}
        return _frame(columns, {name: words for name, _, _, words in table if words}, library)

    def __repr__(self) -> str:
        return self._runs.text(self._index)

    def _repr_html_(self) -> str:
        return _embedded(self.html())


class Comparison(Mapping[str, Run]):
    """One run for each fabric or variant, by its name."""

    def __init__(self, runs: _native.Runs) -> None:
        entries = enumerate(json.loads(runs.json())["runs"])
        self._runs = runs
        self._by_name = {entry["name"]: Run(runs, index, entry["summary"]) for index, entry in entries}

    def __getitem__(self, fabric: str) -> Run:
        return self._by_name[fabric]

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_name)

    def __len__(self) -> int:
        return len(self._by_name)

    def html(self) -> str:
        """The report, which works offline."""
        return self._runs.html(None)

    def __repr__(self) -> str:
        return self._runs.text(None)

    def _repr_html_(self) -> str:
        return _embedded(self.html())


def _leaves(tree: Json, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{key}.")
        elif not isinstance(value, list):
            yield prefix + key, value


def _with_intervals(figures: Json) -> Json:
    """Gives each mean under its own name, and its confidence interval beside it."""
    return {name.removesuffix(".mean").replace(".ci95", "_ci95"): value for name, value in _leaves(figures)}


@dataclass(frozen=True, repr=False)
class Sweep:
    """Every combination of the varied keys, with every seed."""

    runs: list[Json]
    """Each with its `settings` and `summary`, as `rdmalab sweep --json` prints them."""
    means: list[Json]
    """For each combination, over its seeds."""
    reused: int
    """How many runs were found stored."""
    _text: str = field(compare=False)
    _page: str = field(compare=False)

    @overload
    def table(self, library: Literal["pandas"] = ...) -> pandas.DataFrame: ...
    @overload
    def table(self, library: Literal["polars"]) -> polars.DataFrame: ...
    def table(self, library: Library = "pandas") -> Any:
        """A row for each run: its settings, and its summary under dotted keys such as `slowdown.p99`."""
        rows = [
            {**run["settings"], **dict(_leaves(run["summary"] or {})), **run["settings"]} for run in self.runs
        ]
        return _rows(rows, library)

    @overload
    def slowdown_by_size(self, library: Literal["pandas"] = ...) -> pandas.DataFrame: ...
    @overload
    def slowdown_by_size(self, library: Literal["polars"]) -> polars.DataFrame: ...
    def slowdown_by_size(self, library: Library = "pandas") -> Any:
        """A row for each combination and class of flow sizes, with the columns of `sizes.csv`."""
        rows = [
            {**means["settings"], **_with_intervals(sizes)}
            for means in self.means
            for sizes in means["slowdown_by_size"]
        ]
        return _rows(rows, library)

    def html(self) -> str:
        """The report, which works offline."""
        return self._page

    def __repr__(self) -> str:
        return self._text

    def _repr_html_(self) -> str:
        return _embedded(self._page)
