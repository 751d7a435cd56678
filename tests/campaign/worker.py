"""A process that runs cases, so that a crash or a hang is one more failure and not the end."""

import multiprocessing
import runpy
import signal
import traceback

from campaign import checks

NO_ORACLE = "the oracle does not run it"
HUNG = "it gave no result in time"


class Lost(Exception):
    """A call gave no result."""


class Worker:
    """Each of its processes first runs the Python files in `preload`."""

    def __init__(self, patience_seconds, preload=()):
        self._patience_seconds, self._preload, self._process = patience_seconds, preload, None

    def outcome(self, case):
        try:
            expected = self.call(case.files.oracle, case.model, case.samples)
        except Lost as error:
            return checks.Outcome(NO_ORACLE, str(error))
        try:
            return self.call(checks.check, case, expected)
        except Lost as error:
            return checks.Outcome(str(error))

    def call(self, function, *arguments):
        if self._process is None:
            self._start()
        try:
            self._pipe.send((function, arguments))
            if not self._pipe.poll(self._patience_seconds):
                self.close()
                raise Lost(HUNG)
            result, error = self._pipe.recv()
        except (EOFError, ConnectionError):
            raise Lost(f"the process ended with status {self.close()}") from None
        if error:
            raise Lost(error)
        return result

    def close(self):
        """Gives the exit status of the process, if there was one."""
        process, self._process = self._process, None
        if process is None:
            return None
        process.kill()
        process.join()
        self._pipe.close()
        return process.exitcode

    def _start(self):
        context = multiprocessing.get_context("spawn")
        self._pipe, far_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(far_end, self._preload), daemon=True)
        self._process.start()
        far_end.close()
        self._pipe.recv()  # A worker that cannot start is no case's failure.


def _serve(pipe, preload):
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent ends it, and records nothing.
    for path in preload:
        runpy.run_path(str(path))
    pipe.send("ready")
    while True:
        try:
            function, arguments = pipe.recv()
        except EOFError:
            return
        try:
            answer = function(*arguments), None
        except Exception:
            answer = None, traceback.format_exc()
        pipe.send(answer)
