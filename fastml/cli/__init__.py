"""The command line."""

import sys
import traceback

from fastml._extras import require_module
from fastml.cli._process import exit_if_interrupted, guard_standard_streams, watch_interrupts
lazy from fastml.cli._commands import run


def main() -> None:
    """Run the command. It exits with 1 if a requirement fails, and with 2 and one line for bad input."""
    guard_standard_streams()
    watch_interrupts()
    try:
        require_module("typer", "the command line", extra="cli")
        status = run(sys.argv[1:])
    except (Exception, KeyboardInterrupt) as error:
        exit_if_interrupted()  # A library may have turned the KeyboardInterrupt into another exception.
        if isinstance(error, ModuleNotFoundError):
            print(f"fastml: {error}", file=sys.stderr)
        else:
            traceback.print_exc()
        status = 2  # Python would exit with 1, which a pipeline would interpret as a failed requirement.
    exit_if_interrupted()
    sys.exit(status)
