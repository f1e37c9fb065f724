"""The `narrowcast` command."""

import signal
import sys

from ._calibrate_command import calibrate_folder
from ._native import run_command


def main() -> int:
    # Python's handler would put off Ctrl-C until the command is done.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    return run_command(["narrowcast", *sys.argv[1:]], calibrate_folder)


if __name__ == "__main__":
    sys.exit(main())
