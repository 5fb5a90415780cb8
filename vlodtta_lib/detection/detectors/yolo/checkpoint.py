"""YOLO checkpoints, which pickle whole modules, read without running any code that they name."""

import functools
import math
from pathlib import Path
from typing import Any

from torch import nn

from vlodtta_lib.errors import UserError
from vlodtta_lib.runtime.checkpoints import read_checkpoint
from vlodtta_lib.runtime.pickles import StandIn

TORCH_LAYERS = (
    *(nn.Sequential, nn.ModuleList, nn.Identity, nn.Upsample, nn.ZeroPad2d),
    *(nn.Conv2d, nn.ConvTranspose2d, nn.Linear, nn.BatchNorm2d, nn.LayerNorm),
    *(nn.MaxPool2d, nn.AdaptiveMaxPool2d, nn.AdaptiveAvgPool2d),
    *(nn.SiLU, nn.ReLU, nn.ReLU6, nn.LeakyReLU, nn.Hardswish, nn.Mish, nn.Sigmoid),
)
# The original YOLOv5 layers whose attributes and forward passes ultralytics has kept.
YOLOV5_LAYER_NAMES = (
    *("Conv", "DWConv", "Focus", "Concat", "Bottleneck"),
    *("BottleneckCSP", "C3", "SPP", "SPPF"),
)
WORLD_HINT = "it is a YOLO-World model; use `detector=yolo-world-s`"
# The original YOLOv5 head. It only holds the weights, which `closed_heads.AnchorHead` applies.
YoloV5Detect = type("Detect", (nn.Module,), {"__module__": "models.yolo"})


def read_yolo_model(path: Path, is_world: bool) -> Any:
    """Return the YOLO-World or closed-vocabulary model at `path`, on the CPU and in fp32."""
    if path.is_dir():
        raise UserError(f"{path} is a directory. `weights` must be a checkpoint file, such as best.pt.")
    checkpoint = read_checkpoint(path, _get_allowed_classes())
    if not isinstance(checkpoint, dict):
        checkpoint = {"model": checkpoint}
    weights = checkpoint.get("state_dict", checkpoint)
    if isinstance(weights, dict) and "backbone.image_model.stem.conv.weight" in weights:
        if not is_world:
            raise _make_format_error(path, is_world, WORLD_HINT)
        from vlodtta_lib.detection.detectors.yolo.mmyolo import convert_mmyolo_state

        return convert_mmyolo_state(weights, path)

    saved_model = checkpoint.get("ema") or checkpoint.get("model")
    state = saved_model.state if isinstance(saved_model, StandIn) else None
    layers = state.get("_modules", {}).get("model") if isinstance(state, dict) else None
    if state is None or not isinstance(layers, nn.Sequential) or not isinstance(state.get("yaml"), dict):
        raise _make_format_error(path, is_world, "it holds a state dict or other data, but no model")
    if problem := _find_unsupported_layer(layers, is_world):
        raise _make_format_error(path, is_world, problem)
    if (channel_count := state["yaml"].get("channels", 3)) != 3:
        raise UserError(f"{path} takes {channel_count}-channel images. Only RGB models are supported.")
    model = _assemble_model(layers, state, is_world)
    model.train_args = checkpoint.get("train_args") or checkpoint.get("opt")
    return model


def get_class_names(model: Any) -> list[str]:
    """Return the model's class names in output order. Checkpoints store a list, or a dict by index."""
    names = model.names or range(model.model[-1].nc)
    if isinstance(names, dict):
        names = [names[index] for index in sorted(names, key=int)]
    return [str(name) for name in names]


def get_training_size(model: Any) -> int | None:
    """Return the long side that the model was trained at, rounded up to its stride, if that was saved."""
    size = model.train_args.get("imgsz") if isinstance(model.train_args, dict) else None
    if not size:
        return None
    stride = max(int(model.stride.max()), 32)
    return math.ceil((size if isinstance(size, int) else max(size)) / stride) * stride


def _assemble_model(layers: nn.Sequential, state: dict[str, Any], is_world: bool) -> Any:
    from ultralytics.nn.tasks import DetectionModel, WorldModel

    model_class = WorldModel if is_world else DetectionModel
    model: Any = model_class.__new__(model_class)  # the constructor would evaluate the checkpoint's YAML
    nn.Module.__init__(model)
    model.model, model.clip_model = layers, None
    for name in ("save", "stride", "yaml", "names", "txt_feats"):
        setattr(model, name, state.get(name))
    for layer in model.modules():
        if "forward" in vars(layer):  # fusing stored a bound method, which was not unpickled
            layer.forward = layer.forward_fuse
    return model.float().eval()


@functools.cache
def _get_allowed_classes() -> list[type]:
    """Return the layers that a checkpoint may instantiate, under every module path that has pickled them."""
    from vlodtta_lib.detection.detectors.yolo import offline_ultralytics  # noqa: F401

    # isort: split
    from ultralytics.nn.modules import block, conv, head

    layers = {
        name: layer
        for module in (block, conv)
        for name, layer in vars(module).items()
        if isinstance(layer, type) and issubclass(layer, nn.Module) and layer.__module__ == module.__name__
    }
    del layers["TorchVision"]  # its constructor downloads weights
    layers |= {layer.__name__: layer for layer in (head.Detect, head.v10Detect, head.WorldDetect)}
    aliases = [(name, "ultralytics.nn.modules") for name in layers]  # their module in early 8.0 releases
    aliases += [(name, "models.common") for name in YOLOV5_LAYER_NAMES]
    subclasses = [type(name, (layers[name],), {"__module__": module}) for name, module in aliases]
    return [*TORCH_LAYERS, *layers.values(), *subclasses, YoloV5Detect]


def _find_unsupported_layer(layers: nn.Sequential, is_world: bool) -> str | None:
    """Return why `layers` cannot run as the expected kind of detector, or None if they can."""
    head_name = _get_layer_name(layers[-1])
    if head_name == "WorldDetect" and not is_world:
        return WORLD_HINT
    if head_name in ("Detect", "v10Detect") and is_world:
        return "it has a closed vocabulary; use `detector=yolo`"
    if head_name not in ("Detect", "v10Detect", "WorldDetect"):
        return f"its head is {head_name}"
    for index, layer in enumerate(layers):
        if _contains_stand_in(layer):
            return f"its layer {index} ({_get_layer_name(layer)}) uses a custom module"
    return None


def _make_format_error(path: Path, is_world: bool, problem: str) -> UserError:
    expected = "YOLO-World" if is_world else "closed-vocabulary YOLO detection"
    return UserError(f"{path} is not a {expected} checkpoint: {problem}.")


def _get_layer_name(layer: object) -> str:
    """Ultralytics records each top-level layer's class in its attribute `type`."""
    if isinstance(layer, StandIn) and isinstance(layer.state, dict):
        return str(layer.state.get("type", "unknown")).rpartition(".")[2]
    return type(layer).__name__


def _contains_stand_in(layer: object) -> bool:
    if isinstance(layer, nn.Module):
        return any(map(_contains_stand_in, layer.children()))
    return True
