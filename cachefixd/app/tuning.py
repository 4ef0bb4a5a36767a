"""Process-wide limits that a proxy needs."""

import gc
import resource
import sys
from contextlib import suppress

# A stream takes two descriptors, and macOS starts a process with 256. This is the most it always grants.
DESCRIPTORS = 10240
REUSED_BLOCK_BYTES = 16 * 1024 * 1024
# At Python's default a collection interrupts every request.
COLLECT_AFTER_OBJECTS = 10_000
# A stream gives up the interpreter at each system call, and waits this long for a busy thread to return it.
SWITCH_SECONDS = 0.0002


def tune_process() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = DESCRIPTORS if hard == resource.RLIM_INFINITY else min(DESCRIPTORS, hard)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))

    sys.setswitchinterval(SWITCH_SECONDS)
    # A full collection stops every stream, so spare it all that was imported.
    gc.freeze()
    gc.set_threshold(COLLECT_AFTER_OBJECTS)

    # glibc maps fresh pages for any block larger than all that it has freed, which every request of a
    # growing conversation is, and faulting them in costs more than the copy. So free a large one, untouched.
    bytes(REUSED_BLOCK_BYTES)
