"""Small random models and images. They prove wiring, never accuracy."""

import numpy as np
import open_clip
import safetensors.torch
import torch
from PIL import Image
from torch import nn

from vlodtta_lib.openworld.cifar_resnets import CifarResNet
from vlodtta_lib.openworld.classifier import Classifier, Preprocessing
from vlodtta_lib.openworld.context import AdaptationContext
from vlodtta_lib.runtime.clip import Clip
from vlodtta_lib.runtime.device import choose_runtime

CLASSES = ["cat", "dog", "ship"]


def create_reference_clip(seed=0):
    torch.manual_seed(seed)
    vision = {"width": 64, "layers": 2, "patch_size": 8, "image_size": 16}
    return open_clip.CLIP(32, vision, {"width": 64, "heads": 1, "layers": 2}, quick_gelu=True).eval()


def save_clip(directory, seed=0):
    """A checkpoint that any `clip=` option takes."""
    path = directory / f"tiny-clip-{seed}.safetensors"
    safetensors.torch.save_file(create_reference_clip(seed).state_dict(), path)
    return path


def source_model(runtime, classes=CLASSES):
    torch.manual_seed(0)
    network = CifarResNet(len(classes), stem=8, depths=(1, 1), bottleneck=False, projects=True)
    head, network.fc = network.fc, nn.Identity()
    return Classifier(network, head, classes, Preprocessing(size=16, short_side=16), runtime)


def images(count, seed=0, size=16):
    generator = np.random.default_rng(seed)
    coarse = generator.integers(0, 256, (count, 2, 2, 3), dtype=np.uint8)
    return [Image.fromarray(pixels).resize((size, size)) for pixels in coarse]


def context(clip_path=None, precision="fp32", classes=CLASSES, device="cpu"):
    runtime = choose_runtime(device, precision)
    clip = Clip(clip_path, runtime) if clip_path else None
    return AdaptationContext(runtime, classes, source_model(runtime, classes), clip, images(16, seed=99))
