"""Execute one notebook with papermill, in a fresh kernel of the current interpreter."""

import logging
import sys
from collections.abc import Mapping
from pathlib import Path

import papermill
import zmq
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from jupyter_core.utils import run_sync
from nbclient.exceptions import DeadKernelError
from traitlets import default

STARTUP_CODE = (
    # tqdm's usual lock starts a helper process, and a kernel that has one takes half a minute to exit.
    "import threading, tqdm; tqdm.tqdm.set_lock(threading.RLock()); del threading, tqdm; "
    "from vlodtta_lib.runtime.optimizations import configure_allocator; "
    "configure_allocator(); del configure_allocator"
)
START_TIMEOUT_SECONDS = 600  # STARTUP_CODE imports PyTorch, which is slow on a network file system
KERNEL_ARGUMENTS = (
    "--IPKernelApp.log_level=CRITICAL",  # at its usual level a kernel reports its own shutdown as an error
    "--HistoryManager.hist_file=:memory:",
    f"--IPKernelApp.exec_lines={STARTUP_CODE}",
)


class CurrentInterpreterKernel(AsyncKernelManager):
    """With no directories to search, Jupyter's only kernel is ipykernel's own, in `sys.executable`."""

    @default("kernel_spec_manager")
    def _kernel_spec_manager_default(self) -> KernelSpecManager:
        return KernelSpecManager(kernel_dirs=[])

    @default("transport_encryption")
    def _transport_encryption_default(self) -> str:
        return "auto" if zmq.has("curve") else "disabled"


def execute_notebook(notebook: Path, executed_path: Path, parameters: Mapping[str, object]) -> str | None:
    """Run a notebook in the working directory. Return why it failed, or None. The kernel has then exited."""
    logging.getLogger("papermill").setLevel(logging.ERROR)  # it warns of parameters that it fails to parse
    kernel = CurrentInterpreterKernel()
    run_sync(kernel.start_kernel)(extra_arguments=list(KERNEL_ARGUMENTS))
    try:
        papermill.execute_notebook(
            _escape_path(notebook),
            _escape_path(executed_path),
            dict(parameters),
            kernel_name="python3",
            language="python",
            km=kernel,
            start_timeout=START_TIMEOUT_SECONDS,
            progress_bar=False,
            stderr_file=sys.stderr,
        )
    except papermill.PapermillExecutionError as error:
        if error.ename in ("UserError", "MissingError"):
            return error.evalue
        return f"{error.ename}: {error.evalue} (the traceback is in {executed_path})"
    except DeadKernelError:
        return "Its kernel died, which most often means that memory ran out."
    finally:
        run_sync(kernel.shutdown_kernel)()
    return None


def _escape_path(path: Path) -> str:
    """papermill substitutes `{name}` in a path."""
    return str(path.absolute()).replace("{", "{{").replace("}", "}}")
