"""What was read from a labelled data set, as counts and as text."""

from collections.abc import Sequence
from dataclasses import dataclass

MAX_LISTED_CLASSES = 100


@dataclass(frozen=True)
class Summary:
    """The counts are of source images: an image with several corruptions counts once."""

    name: str
    split: str
    classes: Sequence[str]
    image_count: int
    box_count: int | None = None  # None for classification
    clipped_count: int = 0  # boxes that extended beyond their image by more than a pixel
    dropped_count: int = 0  # boxes without area inside their image, and repeated YOLO rows
    outlier_count: int = 0
    skipped: Sequence[str] = ()  # a message per image that cannot be used
    notes: Sequence[str] = ()

    def __str__(self) -> str:
        names = ", ".join(self.classes[:MAX_LISTED_CLASSES]) + ", ..." * (
            len(self.classes) > MAX_LISTED_CLASSES
        )
        outliers = f", {self.outlier_count:,} of them outliers" if self.outlier_count else ""
        lines = [
            f"{self.name}, split {self.split}",
            f"classes: {len(self.classes):,} ({names})",
            f"images: {self.image_count:,}{outliers} ({len(self.skipped):,} skipped)",
        ]
        if self.box_count is not None:
            lines.append(
                f"boxes: {self.box_count:,} ({self.clipped_count:,} clipped, {self.dropped_count:,} dropped)"
            )
        return "\n  ".join([*lines, *(f"note: {note}" for note in self.notes)])
