"""Maturin's build backend, which also puts the C libraries of `rdmalab exec` in the package.

Maturin builds one crate, and those libraries are another.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import maturin
from maturin import (  # noqa: F401
    build_sdist,
    get_requires_for_build_editable,
    get_requires_for_build_sdist,
    get_requires_for_build_wheel,
    prepare_metadata_for_build_editable,
    prepare_metadata_for_build_wheel,
)

os.environ["MATURIN_NO_MISSING_BUILD_BACKEND_WARNING"] = "1"


def add_libraries():
    if sys.platform != "linux":
        return
    options = ["--locked", "--release", "--message-format=json-render-diagnostics"]
    output = subprocess.check_output(["cargo", "build", "--package", "rdmalab-dropin", *options], text=True)
    built = [name for line in output.splitlines() for name in json.loads(line).get("filenames", [])]
    (library,) = [name for name in built if Path(name).name == "librdmalab_dropin.so"]
    shutil.copy(library, Path(__file__).with_name("rdmalab"))


def build_wheel(*arguments, **keywords):
    add_libraries()
    return maturin.build_wheel(*arguments, **keywords)


def build_editable(*arguments, **keywords):
    add_libraries()
    return maturin.build_editable(*arguments, **keywords)
