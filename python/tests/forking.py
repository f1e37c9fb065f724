"""Forks at the moment that the argument names, and checks that parent and child both still work."""

import itertools
import os
import signal
import sys
import threading

import narrowcast
import numpy as np

# Large enough to be shared among threads.
X = np.full((512, 512), 3, np.float32)
SECONDS_TO_CALL_A_DEADLOCK = 120
numbers = itertools.count(1)


def run(offset=0):
    values = narrowcast.fake_quantize(X, f"recipe r {{ format: int8, value: code + {offset} }}")
    assert (values == 3 + offset).all()


def compile_and_run():
    run(next(numbers))


def fork(generations=1):
    child = os.fork()
    if child == 0:
        status = 1
        try:
            signal.alarm(SECONDS_TO_CALL_A_DEADLOCK)
            run()
            compile_and_run()
            if generations > 1:
                fork(generations - 1)
            status = 0
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
    compile_and_run()


def fork_during(work):
    has_begun, is_over = threading.Event(), threading.Event()

    def repeat():
        while not is_over.is_set():
            work()
            has_begun.set()

    worker = threading.Thread(target=repeat, daemon=True)
    worker.start()
    for _ in range(5):
        has_begun.clear()
        has_begun.wait()
        fork()
    is_over.set()
    worker.join()


def before_any_call():
    fork()


def after_threads_ran():
    run()
    fork(generations=2)


def while_compiling():
    fork_during(compile_and_run)


def while_running():
    fork_during(run)


if __name__ == "__main__":
    signal.alarm(2 * SECONDS_TO_CALL_A_DEADLOCK)
    globals()[sys.argv[1]]()
