"""Detectors as transformers saves them: a directory, on disk or on the Hugging Face hub."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vlodtta_lib.errors import MissingError, UserError
from vlodtta_lib.runtime.checkpoints import download_hub_file, locate_weights

FileAlternatives = Sequence[Sequence[str]]  # lists of file names, of which a repository must have one
WEIGHT_FILES: FileAlternatives = (["model.safetensors"], ["pytorch_model.bin"])
DETECTOR_BY_MODEL_TYPE = {"owlvit": "owl-vit", "owlv2": "owlv2", "grounding-dino": "grounding-dino-t"}
MIN_TOKENIZER_SIZE = 100  # without the tokenizer's files, transformers builds one of special tokens only


def locate_pretrained(
    weights: str | Path | None, repository: str, processor_files: Sequence[FileAlternatives], title: str
) -> list[Path]:
    """Return the files of the directory or hub id `weights`, or by default those of `repository`."""
    if not weights or _is_hub_id(weights):
        repository = Path(weights).as_posix() if weights else repository
        paths = [download_hub_file(repository, "config.json")]
        for alternatives in (WEIGHT_FILES, *processor_files):
            paths += _download_first_available(repository, alternatives, paths[0].parent)
        return paths
    directory = locate_weights(weights, "")
    if not (directory / "config.json").is_file():
        raise UserError(
            f"{directory} is no {title} model. `weights` must be the directory that holds its config.json, "
            f"or a Hugging Face id such as {repository}."
        )
    return sorted(path for path in directory.iterdir() if path.is_file())


def load_pretrained(directory: Path, model_class: Any, processor_class: Any, title: str) -> tuple[Any, Any]:
    """Return the frozen model, and its processor or tokenizer."""
    from transformers.utils import logging

    logging.disable_progress_bar()
    try:
        model_type = model_class.config_class.get_config_dict(directory)[0].get("model_type")
        if model_type != model_class.config_class.model_type:
            detector_name = DETECTOR_BY_MODEL_TYPE.get(model_type)
            hint = f" Use `detector={detector_name}`." if detector_name else ""
            raise ValueError(f"its model_type is {model_type!r}.{hint}")
        model, report = model_class.from_pretrained(directory, output_loading_info=True)
        processor = processor_class.from_pretrained(directory)
        if len(getattr(processor, "tokenizer", processor)) < MIN_TOKENIZER_SIZE:
            raise ValueError("its tokenizer's files are missing.")
    except Exception as error:
        raise UserError(f"{directory} does not load as {title}: {str(error).splitlines()[0]}") from error
    if report["missing_keys"]:  # transformers would initialize them at random
        raise UserError(f"{directory} is no {title} detector: it lacks {min(report['missing_keys'])}.")
    return model.eval().requires_grad_(False), processor


def _is_hub_id(weights: str | Path) -> bool:
    """`owner/name` is a path if `owner` is a local directory, so a mistyped path is not sent to the hub."""
    path = Path(weights)
    return bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", path.as_posix())) and not path.parent.exists()


def _download_first_available(repository: str, alternatives: FileAlternatives, snapshot: Path) -> list[Path]:
    """Return the first alternative that the cached `snapshot` holds, or else the first that downloads."""
    errors = []
    for names in sorted(
        alternatives, key=lambda names: not all((snapshot / name).exists() for name in names)
    ):
        try:
            return [download_hub_file(repository, name) for name in names]
        except MissingError as error:
            errors.append(error)
    raise errors[0]
