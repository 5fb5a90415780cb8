"""Settings chosen per detector on tuning splits. `tuning/detection.py` repeats the comparisons.

Each table maps a method's name to its settings. "*" applies to every method that has the setting.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from vlodtta_lib.detection.detectors.base import Detector

SettingsByMethod = Mapping[str, Mapping[str, object]]

PLUS = "vlod-tta-plus"
DEFAULT_MIN_SCORE = 0.1

OWL_VIT_SETTINGS: SettingsByMethod = {
    "*": {"top_m": 40},
    "tpt": {"top_m": 200, "rate": 5e-5},
    "vpt": {"top_m": 200, "rate": 2e-3},
    "dpe": {"top_m": 200, "min_score": 0.15, "alpha": 1, "rate": 1e-3},
    "pseudo-label": {"rate": 8e-4},
    "iwpl": {"rate": 8e-4},
    PLUS: {
        "views": "1,1+mirror+stretch,0.67,0.5+mirror",
        "fusion": 0.5,
        "confidence_exponent": 0,
        "scale_exponent": 1,
        "min_box_size": 0.08,
        "duplicate_cap": 0.1,
    },
}
YOLO_SETTINGS: SettingsByMethod = {
    "vpt": {"rate": 3.2e-4},
    "pseudo-label": {"rate": 8e-4},
    "iwpl": {"rate": 8e-4},
    PLUS: {"views": "1,0.6+mirror,0.4,0.25+mirror", "duplicate_cap": 0.2},
}

# Thresholds at or near the best F1 on the tuning images, as (settings table, other methods, vlod-tta-plus).
_MIN_SCORES = ((OWL_VIT_SETTINGS, 0.18, 0.1), (YOLO_SETTINGS, 0.22, 0.2))


def get_paper_settings(method_name: str) -> dict[str, object]:
    """The `as-printed` learning rate: section 4.1's, or for DPE that of its authors."""
    return {"rate": 6e-4 if method_name == "dpe" else 5e-3}


def get_default_min_score(detector_class: "type[Detector]", method_name: str) -> float:
    """The default score threshold of `detect`. For `vlod-tta-plus` it equals `duplicate_cap`."""
    for settings, min_score, plus_min_score in _MIN_SCORES:
        if detector_class.defaults is settings:
            return plus_min_score if method_name == PLUS else min_score
    return DEFAULT_MIN_SCORE


def get_plus_ablations(detector_class: "type[Detector]") -> dict[str, dict[str, object]]:
    """The settings that disable each component of `vlod-tta-plus` on a detector, by row label."""
    views = str(detector_class.defaults.get(PLUS, {}).get("views", "1,1+mirror"))
    full_size_views = ",".join(view for view in views.split(",") if view.partition("+")[0] == "1")
    ablations: dict[str, dict[str, object]] = {"one view": {"views": "1"}}
    if full_size_views not in ("1", views):
        ablations["no reduced views"] = {"views": full_size_views}
    ablations["equal view weights"] = {"confidence_exponent": 0, "scale_exponent": 0, "min_box_size": 0}
    ablations["no score decay"] = {"soft_nms_decay": 0, "class_exponent": 0, "duplicate_cap": 0}
    if detector_class.has_text_encoder:
        ablations["no prompt pools"] = {"fusion": 0}
    return ablations
