"""How a command ends early: with the cause, with what still costs money, and with an exit status."""

import contextlib
import os
import signal
import sys
import traceback
from typing import NoReturn

from orchestrator.cli.console import complain, print_diagnostics, warn
from orchestrator.config.diagnostics import ConfigError

FAILED, BAD_USAGE, SHORT_OF_WORKERS, INTERRUPTED = 1, 2, 3, 130


def end_early(error: BaseException, signal_number: int | None) -> NoReturn:
    if signal_number is None:
        status = _report(error)
        say_what_bills()
        sys.exit(status)
    with contextlib.suppress(OSError):  # After a hang-up there is no terminal.
        say_what_bills()
        sys.stdout.flush()
    if signal_number != signal.SIGINT:
        signal.signal(signal_number, signal.SIG_DFL)
        signal.raise_signal(signal_number)
    os._exit(INTERRUPTED)  # Without waiting for threads that follow the user's commands.


def say_what_bills() -> None:
    # If it has not been imported, nothing was touched. After an interrupted import it may not be importable.
    still_billing = getattr(sys.modules.get("orchestrator.launcher.bill"), "still_billing", lambda: None)
    if text := still_billing():
        warn(text)


def _report(error: BaseException) -> int:
    from orchestrator.launcher.errors import EXPECTED, UsageError, message_of

    if isinstance(error, ConfigError):
        print_diagnostics(error.diagnostics)
    elif isinstance(error, EXPECTED):
        complain(message_of(error))
    else:
        traceback.print_exception(error)  # A fault in rayfleet.
    return BAD_USAGE if isinstance(error, ConfigError | UsageError) else FAILED
