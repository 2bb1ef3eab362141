"""Runs a function in a forked child, which may crash, be killed or meet a limit."""

import os
import resource
import signal
import sys
import traceback
from pathlib import Path

SECONDS = 120  # far above what any test needs: it only ends a hang


def start(function):
    sys.stdout.flush()
    if child := os.fork():
        return child
    try:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(SECONDS)
        function()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
        sys.stderr.flush()
    finally:
        os._exit(1)


def status(child):
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def succeeds(function):
    assert status(start(function)) == 0, "the child failed; see its standard error"


def limit(kind, value):
    resource.setrlimit(kind, (value, value))


def cap(*, more_bytes, cpu_seconds):
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    limit(resource.RLIMIT_AS, mapped + more_bytes)
    limit(resource.RLIMIT_CPU, cpu_seconds)
