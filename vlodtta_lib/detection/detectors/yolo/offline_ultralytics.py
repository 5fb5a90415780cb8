"""Import this before ultralytics, which otherwise changes the whole process as it loads.

It looks up hosts to decide whether to send usage events, makes `PIL.Image.open` call pip on a file that it
cannot read, limits later subprocesses to one thread, and changes how arrays print.
"""

import importlib
import os
from unittest import mock

import numpy as np
from PIL import Image

_OFFLINE_ENVIRONMENT = {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "0", "YOLO_VERBOSE": "0"}

# Each context manager restores the previous state on exit.
with (
    mock.patch.dict(os.environ, _OFFLINE_ENVIRONMENT),
    mock.patch.object(Image, "open", Image.open),
    np.printoptions(),
):
    # The top-level package is lazy: these submodules are what read and change the state.
    importlib.import_module("ultralytics.nn.tasks")
    importlib.import_module("ultralytics.utils.events")
