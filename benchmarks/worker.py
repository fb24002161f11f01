"""A process to run jobs in, so that a crash or a time-out loses only the job in hand."""

import multiprocessing
import time
import traceback

import psutil


class Worker:
    """It starts when it is first needed, and again after it has been lost."""

    def __init__(self):
        self._process = self._pipe = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._end()

    def results(self, job, args, seconds):
        """Each `(name, findings)` that `job(*args)` yields, and then why it ended early, if it did.

        That last pair has the name None.
        """
        if seconds <= 0:
            yield None, {"skipped": "no time was left"}
            return
        deadline = time.monotonic() + seconds
        if self._process is None:
            context = multiprocessing.get_context("spawn")
            self._pipe, other_end = context.Pipe()
            self._process = context.Process(target=_serve, args=(other_end,))
            self._process.start()
            other_end.close()
        self._pipe.send((job, args))
        try:
            while self._pipe.poll(max(deadline - time.monotonic(), 0)):
                if (result := self._pipe.recv()) is None:
                    return
                yield result
            ending = {"skipped": f"it took over {seconds:.0f} s"}
        except (EOFError, ConnectionError):
            ending = {"failed": "its process died"}
        self._end()
        yield None, ending

    def _end(self):
        if self._process is not None:
            if self._process.is_alive():
                for child in psutil.Process(self._process.pid).children(recursive=True):
                    child.kill()
            self._process.kill()
            self._process.join()
            self._process = None


def failure(error):
    """The findings for a job that raised. Its traceback goes to the terminal."""
    traceback.print_exception(error)
    return {"failed": f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"}


def _serve(pipe):
    while True:
        job, args = pipe.recv()
        try:
            for result in job(*args):
                pipe.send(result)
        except Exception as error:
            pipe.send((None, failure(error)))
        pipe.send(None)
