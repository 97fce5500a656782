"""`python -m benchmarks.rig.profiled PREFIX ARG...` is `muxd ARG...` under cProfile.

SIGUSR1 resumes profiling. SIGUSR2 pauses it, and saves the total so far to `PREFIX-PID.prof`.
"""

import cProfile
import os
import signal
import sys
from pathlib import Path

from muxd.cli import main

if __name__ == "__main__":
    file = Path(f"{sys.argv.pop(1)}-{os.getpid()}.prof")
    profile = cProfile.Profile()

    def save(*_: object) -> None:
        # Whoever waits for the file must not see half of it.
        profile.dump_stats(partial := file.with_suffix(".partial"))
        partial.replace(file)

    signal.signal(signal.SIGUSR1, lambda *_: profile.enable())
    signal.signal(signal.SIGUSR2, save)
    main()
