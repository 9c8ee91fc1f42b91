"""Errors and warnings, with the command's own messages."""


class Error(Exception):
    """Anything that rdmalab raises."""


class InputError(Error, ValueError):
    """The input is wrong. The message names file, line, cause and remedy."""


class MachineError(Error, OSError):
    """The machine failed: a full disk, say."""


class InputWarning(UserWarning):
    """The input is valid, but perhaps not what was meant."""
