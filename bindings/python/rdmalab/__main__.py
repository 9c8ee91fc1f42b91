"""The `rdmalab` command."""

import os
import signal
import sys

from rdmalab import _native


def main() -> int:
    # The command handles Ctrl-C itself, and Python's handler would only run once it had ended.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # `exec` finds its C libraries in this folder.
    os.environ["RDMALAB_PACKAGE"] = os.path.dirname(__file__)
    return _native.main([sys.executable, "-m", "rdmalab", *sys.argv[1:]], ["rdmalab", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
