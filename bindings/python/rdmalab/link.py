"""The calculators of `rdmalab link`. Each returns what its command prints with `--json`.

Options are keywords: `fec(code="rs544", ber=2.4e-4)`. `rdmalab link fec --help` lists them.
"""

from typing import Any

from rdmalab._input import Path
from rdmalab._tools import call

__all__ = ["budget", "eye", "fec", "limits", "rate", "train"]


def rate(speed: str, **options: Any) -> dict[str, Any]:
    """The line rate, data rate and goodput of a link such as "4X HDR"."""
    return dict(call("link rate", [speed], options))


def fec(**options: Any) -> dict[str, Any]:
    """What a code leaves of a raw bit error ratio."""
    return dict(call("link fec", [], options))


def budget(file: Path, **options: Any) -> dict[str, Any]:
    """Judges a link's loss or power budget."""
    return dict(call("link budget", [file], options))


def limits(*operands: str, **options: Any) -> Any:
    """The built-in limits that budgets are judged by."""
    return call("link limits", operands, options)


def train(*operands: str, **options: Any) -> dict[str, Any]:
    """Follows two ports as they bring up a link."""
    return dict(call("link train", operands, options))


def eye(*operands: Path, **options: Any) -> dict[str, Any]:
    """The eye that a channel leaves open."""
    return dict(call("link eye", operands, options))
