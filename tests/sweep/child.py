"""The process that operations run in. It tells of each step before it takes it, as it may die."""

import faulthandler
import gc
import os
import random
import resource
import sys
import tempfile
import traceback
from multiprocessing.connection import Connection

from sweep.modes import CTRL_C, STEPS, STOPPED
from sweep.operation import Result
from sweep.subject import Fault, Subject, installed_version


def serve(parent):
    """Sends (is it final, result) pairs. It ends at a fault, which may have left damage behind."""
    tasks, settings = parent.recv()
    folder, subject, subject_name = os.getcwd(), None, None

    def begin(step):
        result.step = step
        parent.send((False, result))

    for name, operation, mode in tasks:
        result = Result(name, mode)
        try:
            begin("setup")
            result.note = _unmet_versions(operation)
            if not result.note:
                if name != subject_name:
                    subject = None
                    gc.unfreeze()
                    os.chdir(tempfile.mkdtemp(dir=folder))
                    subject, subject_name = Subject(operation), name
                _take_steps(subject, settings, result, begin)
        except BaseException as error:
            result.fault = str(error) if isinstance(error, Fault) else "exception"
            result.detail = traceback.format_exc()
        parent.send((True, result))
        if result.fault:
            return


def _unmet_versions(operation):
    return ", ".join(
        f"not run: needs {library} {least[0]}.{least[1]}"
        for library, least in operation.least.items()
        if installed_version(library) < least
    )


def _take_steps(subject, settings, result, begin):
    randomly = random.Random(f"{settings.seed} {result.name} {result.mode}")
    begin("measuring")
    for step, run in STEPS[result.mode](subject, settings, randomly, result):
        begin(step)
        value = run()
        if value is STOPPED:
            result.stop_count += 1
            begin(f"after the stop at {step}")
            subject.check_unharmed()
        else:
            result.finish_count += 1
            subject.check_result(value)
        del value


if __name__ == "__main__":
    faulthandler.enable(all_threads=False)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    CTRL_C.install()
    serve(Connection(int(sys.argv[1])))
