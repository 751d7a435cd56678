"""The program itself. It imports nothing heavy until it is ready for Ctrl-C."""

import gc
import os
import signal
import sys

from tilewright.collector import collecting_rarely

_INTERRUPTED = 130


@collecting_rarely()
def start() -> None:
    interrupted = False

    def stop(*_: object) -> None:
        nonlocal interrupted
        interrupted = True
        raise KeyboardInterrupt

    # Unwinding removes drafts and build folders, and ends a sweep's workers.
    signal.signal(signal.SIGTERM, stop)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:  # A background job's is not.
        signal.signal(signal.SIGINT, stop)
    # Otherwise pydantic reads every installed package's metadata, to look for its plugins.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    # NumPy's BLAS starts threads that spin for 2**N cycles before they sleep. The usual N keeps
    # every other core busy for as long as the imports take.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
    try:
        from tilewright.cli import main

        main()
    except (KeyboardInterrupt, Exception):
        # A library that is stopped in mid-import may raise an error of its own instead.
        if not interrupted:
            raise
        sys.exit(_INTERRUPTED)
    finally:
        gc.freeze()  # The collector's last pass, on the way out, would be much of a short run.


if __name__ == "__main__":
    start()
