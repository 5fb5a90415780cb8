"""Source models by name: the CIFAR ResNets, any timm classifier, or a checkpoint of the training recipe."""

import contextlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import safetensors
from torch import Tensor, nn

from vlodtta_lib.errors import MissingError, UserError
from vlodtta_lib.openworld import class_names
from vlodtta_lib.openworld.cifar_resnets import ARCHITECTURES
from vlodtta_lib.openworld.classifier import Classifier, Preprocessing
from vlodtta_lib.runtime.checkpoints import download_hub_file, locate_weights, read_checkpoint
from vlodtta_lib.runtime.device import Runtime

if TYPE_CHECKING:
    from timm.models import PretrainedCfg

TRAINED_FORMAT = "vlodtta-source-1"


@dataclass(frozen=True)
class CifarModel:
    class_count: int
    filename: str
    url: str
    mean: tuple[float, ...]
    std: tuple[float, ...]
    sha256: str | None = None  # None where `url` is a page to visit, and not the file itself


CIFAR_MODELS = {
    "cifar10-resnet32": CifarModel(
        10,
        "resnet32-d509ac18.th",
        "https://github.com/akamaster/pytorch_resnet_cifar10/raw/master/pretrained_models/resnet32-d509ac18.th",
        (0.485, 0.456, 0.406),
        (0.229, 0.224, 0.225),
        "d509ac1820d7f25398913559d7e81a13229b1e7adc5648e3bfa5e22dc137f850",
    ),
    "cifar100-resnet56": CifarModel(
        100,
        "cifar100_resnet56-f2eff4c8.pt",
        "https://github.com/chenyaofo/pytorch-cifar-models/releases/download/resnet/cifar100_resnet56-f2eff4c8.pt",
        (0.507, 0.4865, 0.4409),
        (0.2673, 0.2564, 0.2761),
        "f2eff4c8461ca1e0d39af83a65f7243bf7d29ec421efee3064bcee93a3caaa73",
    ),
    "cifar10-resnet50": CifarModel(
        10,
        "owttt_cifar10_resnet50.pth",
        "https://drive.google.com/file/d/1QWyI8UrXJ6_H9lBbrq52qXWpjdpq4PUn (OWTTT's ckpt.pth, to be renamed)",
        (0.4914, 0.4822, 0.4465),
        (0.2023, 0.1994, 0.2010),
    ),
    "cifar100-resnet50": CifarModel(
        100,
        "owttt_cifar100_resnet50.pth",
        "https://drive.google.com/file/d/1cau93HVjl4aWuZlrl7cJIMEKBxXXunR9 (OWTTT's ckpt.pth, to be renamed)",
        (0.5071, 0.4867, 0.4408),
        (0.2675, 0.2565, 0.2761),
    ),
}
RESNET50 = "resnet50.tv_in1k"  # the paper's weights, which are not timm's default for the name
MODELS = ["resnet50", *CIFAR_MODELS]
CHECKPOINT_SUFFIXES = (".safetensors", ".pt", ".pth", ".th", ".bin", ".ckpt", ".tar")


def locate_model(name: str, weights: str | Path | None = None) -> Path:
    """The checkpoint's path, downloading it if necessary. `name` may be a checkpoint from `train`."""
    if repository := _parse_hub_id(weights):
        path = download_hub_file(repository, "model.safetensors")
    elif cifar := CIFAR_MODELS.get(name):
        download_url = cifar.url if cifar.sha256 else None
        path = locate_weights(weights, cifar.filename, download_url, cifar.sha256, source=cifar.url)
    elif weights or name.endswith(".safetensors"):
        path = locate_weights(weights or name, "")
    else:
        repository = f"timm/{RESNET50}" if name == "resnet50" else _get_timm_config(name).hf_hub_id
        if not repository:
            raise MissingError(f"timm has no weights for {name} on the Hugging Face hub. Set `weights`.")
        path = download_hub_file(repository, "model.safetensors")
    if path.is_dir():
        raise UserError(f"{path} is a directory. Set `weights` to the checkpoint file in it.")
    return path


def _parse_hub_id(weights: str | Path | None) -> str | None:
    """`weights` if it has the form owner/name and names neither a local path nor a checkpoint file."""
    text = str(weights)
    is_local = Path(text).exists() or text.endswith(CHECKPOINT_SUFFIXES)
    return text if re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", text) and not is_local else None


def get_model_classes(name: str, weights: str | Path | None = None) -> list[str]:
    """The model's class names, without loading its weights."""
    return describe_model(name, weights).classes


def load_model(
    name: str, runtime: Runtime, weights: str | Path | None = None, classes: Sequence[str] | None = None
) -> Classifier:
    """The frozen model. With `classes`, its classifier keeps those rows alone, in that order."""
    path = locate_model(name, weights)
    model = describe_model(name, weights)
    network = build_architecture(model.architecture, len(model.classes))
    try:
        network.load_state_dict(_extract_state_dict(read_checkpoint(path)))
    except (RuntimeError, AttributeError) as error:
        raise UserError(
            f"{path} does not hold the weights of {model.architecture} with {len(model.classes)} classes "
            f"({' '.join(str(error).split()):.200}). Check `model` and `weights`."
        ) from error
    layer = network.get_classifier()
    if not isinstance(layer, nn.Linear | nn.Conv2d):
        raise UserError(f"{name} does not end in one linear classifier, as these methods need. Use another.")
    network.reset_classifier(0)
    all_rows = list(range(len(model.classes)))
    rows = class_names.find_class_indices(classes, model.classes, model.synonyms) if classes else all_rows
    head = nn.Linear(layer.weight.shape[1], len(rows))
    head.weight.data = layer.weight.data.flatten(1)[rows]
    head.bias.data = head.bias.data.zero_() if layer.bias is None else layer.bias.data[rows]
    return Classifier(network, head, [model.classes[row] for row in rows], model.preprocessing, runtime)


@dataclass(frozen=True)
class ModelDescription:
    architecture: str
    preprocessing: Preprocessing
    classes: list[str]
    synonyms: list[list[str]] = field(default_factory=list)


def describe_model(name: str, weights: str | Path | None = None) -> ModelDescription:
    """The architecture, preprocessing and classes. Those that `weights` declares override `name`'s."""
    if repository := _parse_hub_id(weights):
        return _describe_hub_model(repository)
    is_path = name.endswith(".safetensors")
    metadata = _read_trained_metadata(locate_model(name, weights)) if weights or is_path else None
    if is_path and not metadata:
        raise UserError(f"{name} names no architecture. Set `model` to one, and `weights` to this file.")
    architecture, classes = metadata or (RESNET50 if name == "resnet50" else name, None)
    if cifar := CIFAR_MODELS.get(architecture):
        preprocessing = Preprocessing(32, 32, "bilinear", cifar.mean, cifar.std)
        return ModelDescription(architecture, preprocessing, classes or class_names.CIFAR[cifar.class_count])
    return _describe_timm_model(architecture, _get_timm_config(architecture).to_dict(), classes)


def _describe_hub_model(repository: str) -> ModelDescription:
    from timm.models import PretrainedCfg, is_model

    config = json.loads(download_hub_file(repository, "config.json").read_bytes())
    if not is_model(config.get("architecture", "")):
        raise UserError(f"{repository} is not a timm model: its config.json names no timm architecture.")
    merged = PretrainedCfg().to_dict() | config.get("pretrained_cfg", {}) | config
    return _describe_timm_model(config["architecture"], merged, merged.get("label_names"))


def _describe_timm_model(
    architecture: str, config: dict[str, Any], classes: list[str] | None
) -> ModelDescription:
    from timm.data import infer_imagenet_subset

    size = config["input_size"][-1]
    short_side = int(size / config["crop_pct"])
    preprocessing = Preprocessing(size, short_side, config["interpolation"], config["mean"], config["std"])
    if classes:
        return ModelDescription(architecture, preprocessing, classes)
    subset = infer_imagenet_subset(config)
    if subset is None:
        raise UserError(
            f"{architecture} has no ImageNet classifier and no class names. Choose another `model`."
        )
    names, synonyms = class_names.get_imagenet_names(subset), class_names.get_imagenet_synonyms(subset)
    return ModelDescription(architecture, preprocessing, names, synonyms)


def _read_trained_metadata(path: Path) -> tuple[str, list[str]] | None:
    """The architecture and class names in a checkpoint of the training recipe; None for any other file."""
    if path.suffix != ".safetensors":
        return None
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
        if not metadata.get("format", "").startswith("vlodtta-source"):
            return None
        if metadata["format"] != TRAINED_FORMAT:
            raise UserError(f"{path} has the format {metadata['format']}. It needs a newer vlodtta.")
        return metadata["architecture"], json.loads(metadata["classes"])
    except (safetensors.SafetensorError, KeyError, ValueError) as error:
        raise UserError(f"{path} is damaged ({error!r}). Download it or train it again.") from error


def _get_timm_config(name: str) -> "PretrainedCfg":
    import timm

    with contextlib.suppress(RuntimeError):
        if config := timm.get_pretrained_cfg(name):
            return config
    raise UserError(
        f"Unknown source model {name!r}. Choose from: {', '.join(MODELS)}, a timm name such as "
        "resnet18.a1_in1k, or a .safetensors file from the training recipe."
    )


def build_architecture(architecture: str, class_count: int) -> Any:
    if architecture in ARCHITECTURES:
        return ARCHITECTURES[architecture](class_count)
    import timm

    return timm.create_model(architecture, pretrained=False, num_classes=class_count)


def _extract_state_dict(checkpoint: Any) -> dict[str, Tensor]:
    """The published layouts differ in wrappers and a few names. OWTTT's holds a SimCLR projector too."""
    state = checkpoint.get("state_dict", checkpoint.get("model", checkpoint))
    state = {name.removeprefix("module."): tensor for name, tensor in state.items()}
    if "encoder.conv1.weight" in state:
        return {k.removeprefix("encoder."): v for k, v in state.items() if not k.startswith("head.")}
    if "layer3.0.conv1.weight" in state and "layer4.0.conv1.weight" not in state:
        return {k.replace("linear.", "fc.").replace("downsample", "shortcut"): v for k, v in state.items()}
    return state
