import gc
import signal
import sys

from kyarn.api import constants
from kyarn.sidecar import launcher_setup

if __name__ == "__main__":
    # The kernel discards a signal to PID 1 that has no handler, and the kubelet sends SIGTERM only once.
    # A blocked signal stays pending until `main` has installed the handler.
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    gc.disable()  # imports create no garbage, so a collection during them only delays start-up
    pipes = launcher_setup.install_launcher(constants.TOOLS_DIR, constants.WORK_DIR)

    # asyncio imports subprocess, inspect and others for features that the sidecar does not use.
    sys.set_lazy_imports("all")
    __import__("asyncio")
    sys.set_lazy_imports("normal")

    from kyarn.sidecar.main import main

    gc.freeze()
    gc.enable()
    main(pipes)
