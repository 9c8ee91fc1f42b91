"""Names and parameters stay. With RDMALAB_RECORD=1, new ones are added to the record."""

import dataclasses
import inspect
import os
from pathlib import Path

import rdmalab

ROOT = Path(__file__).parents[3]
RECORD = ROOT / "tests/stored/python-names.txt"
PROTOCOLS = ("__getitem__", "__iter__", "__len__", "_repr_html_")


def describe(name, thing):
    yield name
    if inspect.ismodule(thing):
        for member in thing.__all__:
            yield from describe(f"{name}.{member}", getattr(thing, member))
    elif inspect.isclass(thing):
        yield from (f"{name} is a {base.__name__}" for base in thing.__mro__[1:-1])
        fields = dataclasses.fields(thing) if dataclasses.is_dataclass(thing) else []
        for member, value in {**vars(thing), **{field.name: None for field in fields}}.items():
            if member in PROTOCOLS or not member.startswith("_"):
                yield from describe(f"{name}.{member}", value)
    elif inspect.isfunction(thing):
        for index, parameter in enumerate(inspect.signature(thing).parameters.values()):
            place = f"{index}: " if parameter.kind < parameter.KEYWORD_ONLY else ""
            yield f"{name}({place}{parameter.replace(annotation=parameter.empty)})"


def test_no_name_or_parameter_is_lost():
    present = set(describe("rdmalab", rdmalab))
    present |= {f"rdmalab.Run.{name}" for name in vars(rdmalab.run("small-message")) if name[0] != "_"}
    recorded = set(RECORD.read_text().splitlines())
    assert len(recorded) > 50
    if os.environ.get("RDMALAB_RECORD"):
        RECORD.write_text("".join(f"{name}\n" for name in sorted(recorded | present)))
    assert recorded - present == set()


def test_the_manuals_first_example_runs(monkeypatch):
    monkeypatch.chdir(ROOT)
    exec((ROOT / "docs/python.md").read_text().split("```python\n")[1].split("```")[0], {})
