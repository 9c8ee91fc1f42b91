"""A lab for the networks under AI and HPC clusters: simulate a fabric packet by packet."""

from rdmalab import _native, link
from rdmalab._results import Comparison, Run, Sweep
from rdmalab._simulate import compare, run, sweep
from rdmalab._study import Explanation, Tuning, explain, tune
from rdmalab._tools import doctor, fabric_check, switch_check
from rdmalab.errors import Error, InputError, InputWarning, MachineError

__version__ = _native.VERSION
__all__ = [
    "Comparison",
    "Error",
    "Explanation",
    "InputError",
    "InputWarning",
    "MachineError",
    "Run",
    "Sweep",
    "Tuning",
    "compare",
    "doctor",
    "explain",
    "fabric_check",
    "link",
    "run",
    "sweep",
    "switch_check",
    "tune",
]

_native.locate(_native.__file__)
