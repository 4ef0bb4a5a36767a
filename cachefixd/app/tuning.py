"""Process-wide limits that a proxy needs."""

import gc
import resource
import sys
from contextlib import suppress

# A stream takes two descriptors, and macOS starts a process with 256. This is the most it always grants.
DESCRIPTORS = 10240
REUSED_BLOCK_BYTES = 16 * 1024 * 1024
# At Python's default threshold, a garbage collection interrupts every request.
COLLECT_AFTER_OBJECTS = 10_000
# The event loop releases the GIL at each system call, and waits this long for a busy thread to return it.
SWITCH_SECONDS = 0.0002


def tune_process() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = DESCRIPTORS if hard == resource.RLIM_INFINITY else min(DESCRIPTORS, hard)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))

    sys.setswitchinterval(SWITCH_SECONDS)
    # A full garbage collection pauses every stream, so exclude the objects that importing created.
    gc.freeze()
    gc.set_threshold(COLLECT_AFTER_OBJECTS)

    # glibc uses mmap for any block larger than the largest that it has freed, and the page faults cost more
    # than copying the body. Each request of a growing conversation would be such a block. Freeing one large
    # block now raises that threshold, so that bodies reuse the heap.
    bytes(REUSED_BLOCK_BYTES)
