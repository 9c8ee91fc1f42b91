"""A lab for the networks under AI and HPC clusters: simulate a fabric packet by packet."""

from rdmalab import _native, link
from rdmalab._results import Comparison, Run, Sweep
from rdmalab._simulate import compare, run, sweep
from rdmalab._tools import doctor, fabric_check, switch_check
from rdmalab.errors import Error, InputError, InputWarning, MachineError

__version__ = _native.VERSION
__all__ = [
    "Comparison",
    "Error",
    "InputError",
    "InputWarning",
    "MachineError",
    "Run",
    "Sweep",
    "compare",
    "doctor",
    "fabric_check",
    "link",
    "run",
    "sweep",
    "switch_check",
]

_native.locate(_native.__file__)
