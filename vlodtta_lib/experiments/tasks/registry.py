"""The task type of each kind of cell."""

from vlodtta_lib.experiments.cells import Cell, DetectionCell, OpenWorldCell
from vlodtta_lib.experiments.tasks.base import AnyTask
from vlodtta_lib.experiments.tasks.detection import DetectionTask
from vlodtta_lib.experiments.tasks.stream import StreamTask

TASK_TYPES: dict[type, type[AnyTask]] = {DetectionCell: DetectionTask, OpenWorldCell: StreamTask}


def get_task_type(cell: Cell) -> type[AnyTask]:
    for cell_type, task_type in TASK_TYPES.items():
        if isinstance(cell, cell_type):
            return task_type
    raise TypeError(f"A cell must be a DetectionCell or an OpenWorldCell, not {type(cell).__name__}.")
