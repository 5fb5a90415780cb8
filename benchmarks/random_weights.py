"""For a machine that cannot download weights: the hub's models in their own shapes, filled at random."""

import shutil
import sys
from pathlib import Path

import open_clip
import safetensors.torch
import timm
import torch
from transformers import OwlViTConfig, OwlViTForObjectDetection

from tests.detection.tiny import load_bert_tokenizer
from vlodtta_lib.detection.detectors.owl_vit import PROCESSOR_FILES, OwlVit
from vlodtta_lib.openworld.models import RESNET50
from vlodtta_lib.runtime import clip
from vlodtta_lib.runtime.checkpoints import HUB_REVISIONS, download_hub_file

RESNETS = (RESNET50, "resnet18.a1_in1k")  # of the benchmarks and of the demo


def save_hub_cache(directory: Path) -> None:
    """A cache for HF_HUB_CACHE. Only OWL-ViT's and BERT's small text files must be in the real one."""

    def make_snapshot(repository: str) -> Path:
        root, commit = (
            directory / f"models--{repository.replace('/', '--')}",
            HUB_REVISIONS.get(repository, "0" * 40),
        )
        for subdirectory in ("refs", f"snapshots/{commit}"):
            (root / subdirectory).mkdir(parents=True, exist_ok=True)
        (root / "refs/main").write_text(commit)
        return root / "snapshots" / commit

    torch.manual_seed(0)
    shutil.copytree(
        load_bert_tokenizer().name_or_path, make_snapshot("google-bert/bert-base-uncased"), dirs_exist_ok=True
    )
    owl_vit_directory = make_snapshot(OwlVit.repository)
    for name in ["config.json", *(name for names, *_ in PROCESSOR_FILES for name in names)]:
        shutil.copy(download_hub_file(OwlVit.repository, name), owl_vit_directory)
    networks = {
        (OwlVit.repository, "model.safetensors"): _build_owl_vit(owl_vit_directory),
        **{(f"timm/{name}", "model.safetensors"): timm.create_model(name) for name in RESNETS},
        (clip.CLIPS["vit-b-16"], clip.FILENAME): open_clip.CLIP(**open_clip.get_model_config("ViT-B-16")),
        (clip.CLIPS["vit-b-32"], clip.FILENAME): open_clip.CLIP(**open_clip.get_model_config("ViT-B-32")),
    }
    for (repository, name), network in networks.items():
        safetensors.torch.save_file(network.state_dict(), make_snapshot(repository) / name)


def _build_owl_vit(directory: Path) -> torch.nn.Module:
    """Its logits lie around -7.5, as the trained model's do, so NMS has a realistic load."""
    model = OwlViTForObjectDetection(OwlViTConfig.from_pretrained(directory)).requires_grad_(False)
    for weight in model.box_head.parameters():
        weight.normal_(std=0.02)
    for layer, bias in ((model.class_head.logit_scale, 24), (model.class_head.logit_shift, -0.3)):
        layer.weight.zero_()
        layer.bias.fill_(bias)
    return model


if __name__ == "__main__":
    save_hub_cache(Path(sys.argv[1]))
