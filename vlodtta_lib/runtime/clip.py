"""OpenAI's CLIP, frozen. Its embeddings are cached on disk, and the network is loaded only on a miss."""

import functools
from collections.abc import Callable, Sequence
from itertools import batched
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn.functional import normalize

from vlodtta_lib.digests import compute_file_digest
from vlodtta_lib.errors import MissingError, UserError
from vlodtta_lib.runtime import clip_towers, embeddings
from vlodtta_lib.runtime.checkpoints import download_hub_file, read_checkpoint
from vlodtta_lib.runtime.crops import crop_center
from vlodtta_lib.runtime.device import Runtime
from vlodtta_lib.runtime.optimizations import fold_quick_gelu
from vlodtta_lib.runtime.pixels import normalize_pixels, stack_images
from vlodtta_lib.validation import make_unknown_name_error

# open_clip's `openai` tag for ViT-B-16-quickgelu, RN50-quickgelu and ViT-B-32-quickgelu
CLIPS = {
    "vit-b-16": "timm/vit_base_patch16_clip_224.openai",
    "rn50": "timm/resnet50_clip.openai",
    "vit-b-32": "timm/vit_base_patch32_clip_224.openai",
}
FILENAME = "open_clip_model.safetensors"
MEAN, STD = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)
LOGIT_SCALE = 100.0
CONTEXT_LENGTH = 77
PREPROCESSING = "bicubic-centre-crop-1"  # in the cache's keys: change it when image embeddings change


def locate_clip(name: str | Path = "vit-b-16") -> Path:
    """Find CLIP's weights, downloading them if necessary. Nothing is loaded.

    Args:
        name: A key of CLIPS, or the path of an open_clip checkpoint or of its directory.

    Returns:
        The checkpoint's path.

    Example:
        clip = Clip(locate_clip("vit-b-16"), runtime)
    """
    if name in CLIPS:
        return download_hub_file(CLIPS[str(name)], FILENAME)
    path = Path(name).expanduser()
    if not path.exists() and not path.suffix:
        raise make_unknown_name_error("CLIP", str(name), CLIPS)
    path = path / FILENAME if path.is_dir() else path
    if not path.is_file():
        raise MissingError(
            f"There are no CLIP weights at {path}. Set `clip` to a path or one of {list(CLIPS)}."
        )
    return path


def load_clip(name: str | Path, runtime: Runtime, cache: bool = True) -> "Clip":
    """A Clip that is shared within the process, so that a grid of cells loads the network once."""
    path = locate_clip(name)
    return (
        get_shared_clip(path, compute_file_digest(path), runtime)
        if cache
        else Clip(path, runtime, cache=False)
    )


@functools.lru_cache(maxsize=1)
def get_shared_clip(path: Path, digest: str, runtime: Runtime) -> "Clip":
    return Clip(path, runtime)


@functools.cache
def get_clip_templates() -> tuple[str, ...]:
    """CLIP's 80 ImageNet templates, each with `{}` for the class name."""
    from open_clip import OPENAI_IMAGENET_TEMPLATES

    return tuple(template("{}") for template in OPENAI_IMAGENET_TEMPLATES)


class Clip:
    """Every embedding is of unit length, on the runtime's device and in its `score_dtype`."""

    def __init__(self, name: str | Path, runtime: Runtime, cache: bool = True) -> None:
        self.path, self.runtime, self.cache = locate_clip(name), runtime, cache

    @functools.cached_property
    def network(self) -> Any:
        """open_clip's model in the runtime's dtype. It is shared: copy a submodule before training it."""
        network = self._parse_weights(clip_towers.build_network)
        for mlp in clip_towers.find_mlps(network.to(self.runtime.score_dtype)):
            mlp.gelu = fold_quick_gelu(mlp.c_fc, mlp.c_proj)
        return network.to(self.runtime.device, self.runtime.dtype, memory_format=torch.channels_last)

    @functools.cached_property
    def image_size(self) -> int:
        """The input side in pixels, read from the weights' shapes without building the network."""
        return self._parse_weights(clip_towers.infer_vision_config)["image_size"]

    def _parse_weights[T](self, parse: Callable[[dict[str, Tensor]], T]) -> T:
        checkpoint = read_checkpoint(self.path)
        try:
            weights = checkpoint.get("state_dict", checkpoint)
            return parse({name.removeprefix("module."): tensor for name, tensor in weights.items()})
        except (AttributeError, KeyError, RuntimeError) as error:
            raise UserError(
                f"{self.path} is not an OpenAI CLIP in open_clip's layout ({error!r:.200}). "
                f"Use a file such as {FILENAME} of {CLIPS['vit-b-16']}."
            ) from error

    def embed_images(self, images: Sequence[Image.Image]) -> Tensor:
        """[B, D], cached by the decoded pixels."""
        return self._embed_items(images, self._encode_images, PREPROCESSING, chunk=self._get_chunk_size(4))

    def embed_texts(self, texts: Sequence[str]) -> Tensor:
        """Embed texts, or read their embeddings from the cache.

        Args:
            texts: N texts of at most 77 tokens.

        Returns:
            [N, D] unit embeddings.

        Example:
            clip.embed_texts(["a photo of a cat."])
        """
        return self._embed_items(texts, self._encode_texts, "text", chunk=self._get_chunk_size(256))

    def embed_classes(self, classes: Sequence[str], templates: Sequence[str] | None = None) -> Tensor:
        """[K, D]: the normalized mean over `templates` (by default CLIP's 80), cached by the class name."""
        templates = tuple(templates or get_clip_templates())

        def encode(names: list[str]) -> Tensor:
            prompts = [template.replace("{}", name) for name in names for template in templates]
            embeddings = self._encode_texts(prompts).view(len(names), len(templates), -1)
            return normalize(embeddings.mean(dim=1), dim=-1)

        # Fewer than 16 classes per chunk would recompute each template's prefix too often.
        chunk = max(self._get_chunk_size(256) // len(templates), 16)
        return self._embed_items(classes, encode, repr(templates), chunk)

    def crop(self, image: Image.Image) -> Image.Image:
        """The S x S center crop that CLIP reads."""
        return crop_center(image, self.image_size, self.image_size, "bicubic")

    def pixels(self, images: Sequence[Image.Image]) -> Tensor:
        """Apply CLIP's resize and center crop.

        Args:
            images: B images of any size.

        Returns:
            [B, 3, S, S] pixels in [0, 1].

        Example:
            pixels = clip.pixels([Image.open("cat.jpg")])
        """
        _ = self.image_size  # read once, and not by every thread
        return stack_images(self.crop, images).to(self.runtime.device, self.runtime.score_dtype) / 255

    def encode_pixels(self, pixels: Tensor, visual: nn.Module | None = None) -> Tensor:
        """Run the image encoder. The result is differentiable and is not cached.

        Args:
            pixels: [B, 3, S, S] in [0, 1].
            visual: An image encoder to use instead of `network.visual`.

        Returns:
            [B, D] unit embeddings.

        Example:
            clip.encode_pixels(clip.pixels(images))
        """
        inputs = normalize_pixels(pixels, MEAN, STD).to(self.runtime.dtype)
        return self._normalize_features(clip_towers.encode_image(visual or self.network.visual, inputs))

    def token_embeddings(self, texts: Sequence[str]) -> tuple[Tensor, Tensor]:
        """Embeddings [N, L, W], padded only to the longest text, and each end token's position [N]."""
        tokens = [torch.tensor(tokenize_text(text)) for text in texts]
        ids = torch.nn.utils.rnn.pad_sequence(tokens, batch_first=True).to(self.runtime.device)
        ends = torch.tensor([len(row) - 1 for row in tokens], device=self.runtime.device)
        return self.network.token_embedding(ids).to(self.runtime.score_dtype), ends

    def encode_tokens(self, token_embeddings: Tensor, ends: Tensor) -> Tensor:
        """The result of `token_embeddings`, possibly tuned, to [N, D]. Uncached and differentiable."""
        return self._normalize_features(clip_towers.encode_text(self.network, token_embeddings, ends))

    def _get_chunk_size(self, cpu_size: int) -> int:
        """Items per pass and per progress update. On a CPU, small chunks keep activations in its cache."""
        return cpu_size if self.runtime.device.type == "cpu" else 16 * cpu_size

    def _encode_images(self, images: list[Image.Image]) -> Tensor:
        return self.encode_pixels(self.pixels(images))

    def _encode_texts(self, texts: list[str]) -> Tensor:
        order = sorted(range(len(texts)), key=texts.__getitem__)  # neighbors then share their prefixes
        tokens = [tokenize_text(texts[index]) for index in order]
        features = [clip_towers.encode_prefix_tree(self.network, chunk) for chunk in batched(tokens, 64)]
        return self._normalize_features(torch.cat(features))[torch.tensor(order).argsort()]

    def _embed_items(
        self, items: Sequence[Any], encode: Callable[..., Tensor], recipe: str, chunk: int
    ) -> Tensor:
        runtime = self.runtime
        encoder = (
            f"clip {compute_file_digest(self.path)} {runtime.precision} {recipe}" if self.cache else None
        )
        rows = embeddings.embed(items, encode, encoder, chunk, runtime.score_dtype, runtime.device.type)
        return rows.to(runtime.device)

    def _normalize_features(self, features: Tensor) -> Tensor:
        return normalize(features.to(self.runtime.score_dtype), dim=-1)


def tokenize_text(text: str) -> list[int]:
    """CLIP's tokens with the start and end tokens. A text that does not fit is refused, never truncated."""
    tokenizer = _get_tokenizer()
    tokens = [tokenizer.sot_token_id, *tokenizer.encode(text[: 100 * CONTEXT_LENGTH]), tokenizer.eot_token_id]
    if len(tokens) > CONTEXT_LENGTH:
        raise UserError(f"{text[:60]!r}... is longer than CLIP's {CONTEXT_LENGTH} tokens. Shorten it.")
    return tokens


def is_single_token(word: str) -> bool:
    """Whether the lower-case `word` is one entry of CLIP's vocabulary, as frequent words are."""
    return f"{word}</w>" in _get_tokenizer().encoder


@functools.cache
def _get_tokenizer() -> Any:
    from open_clip.tokenizer import SimpleTokenizer

    return SimpleTokenizer()
