"""The official YOLO-World checkpoints (mmyolo's `.pth`), loaded into ultralytics' layers by a key map."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from vlodtta_lib.detection.detectors.yolo import offline_ultralytics  # noqa: F401
from vlodtta_lib.errors import UserError

# isort: split
from ultralytics.nn.tasks import WorldModel

SCALE_BY_STEM_WIDTH = {16: "n", 32: "s", 48: "m", 64: "l", 80: "x"}
# mmyolo's name for each of ultralytics' layers that has weights, in order. v2 has no text enhancer.
BACKBONE_LAYERS = (
    "stem",
    *(f"stage{stage}.{index}" for stage in (1, 2, 3, 4) for index in (0, 1)),
    "stage4.2",
)
NECK_LAYERS = (
    *("top_down_layers.0", "top_down_layers.1", "text_enhancer"),
    *("downsample_layers.0", "bottom_up_layers.0", "downsample_layers.1", "bottom_up_layers.1"),
)
# By layer class: substitutions from ultralytics' keys within the layer to mmyolo's.
_CSP_KEYS = {r"^cv1": "main_conv", r"^cv2": "final_conv", r"^m\.(\d+)\.cv": r"blocks.\1.conv"}
KEY_SUBSTITUTIONS = {
    "C2f": _CSP_KEYS,
    "C2fAttn": _CSP_KEYS
    | {
        r"^attn\.ec": "attn.embed_conv",
        r"^attn\.gl": "attn.guide_fc",
        r"^attn\.proj_conv": "attn.project_conv",
        r"^attn": "attn_block",
    },
    "SPPF": {r"^cv": "conv"},
    "ImagePoolingAttn": {r"^(projections\.\d+)": r"\1.conv"},
    "WorldDetect": {r"^cv2": "reg_preds", r"^cv3": "cls_preds", r"^cv4": "cls_contrasts"},
}


def convert_mmyolo_state(state: Mapping[str, Tensor], path: Path) -> Any:
    """Return the WorldModel with the weights `state`, read from `path`. Its frozen CLIP is not used."""
    stem_width = len(state["backbone.image_model.stem.conv.weight"])
    is_v1 = any(key.startswith("neck.text_enhancer.") for key in state)
    with torch.random.fork_rng(devices=[]):
        architecture = f"yolov8{SCALE_BY_STEM_WIDTH.get(stem_width, 's')}-world{'' if is_v1 else 'v2'}.yaml"
        model: Any = WorldModel(architecture, verbose=False)
    prefixes = [f"backbone.image_model.{name}" for name in BACKBONE_LAYERS]
    prefixes += [f"neck.{name}" for name in NECK_LAYERS if is_v1 or name != "text_enhancer"]
    layers = [layer for layer in model.model if layer.state_dict()]
    unused_keys = {key for key in state if not key.startswith("backbone.text_model.")}
    for prefix, layer in zip([*prefixes, "bbox_head.head_module"], layers, strict=True):
        for key, weight in layer.state_dict().items():
            if key.startswith("dfl."):  # constants
                continue
            for pattern, replacement in KEY_SUBSTITUTIONS.get(type(layer).__name__, {}).items():
                key = re.sub(pattern, replacement, key)
            key = f"{prefix}.{key}"
            if key not in state or state[key].numel() != weight.numel():
                raise _make_variant_error(path, f"it lacks {key} of shape {tuple(weight.shape)}")
            weight.copy_(state[key].view_as(weight))
            unused_keys.remove(key)
    if unused_keys:
        raise _make_variant_error(path, f"it also has {min(unused_keys)}")
    return model.eval()


def _make_variant_error(path: Path, difference: str) -> UserError:
    return UserError(
        f"{path} is an mmyolo checkpoint of a YOLO-World variant that is not supported: {difference}. "
        "The v1 and v2 detection models of scales S to X with CLIP ViT-B/32 are."
    )
