"""Source models that a profile trains for itself. They are cached under a key of their inputs."""

from pathlib import Path

from vlodtta_lib.data import ClassificationData
from vlodtta_lib.experiments.cache.keys import compute_key
from vlodtta_lib.openworld import training
from vlodtta_lib.paths import get_cache_root
from vlodtta_lib.runtime.device import Runtime


def get_trained_model_path(data: str, architecture: str) -> Path:
    source = ClassificationData(data, "source")
    images = [] if source.missing() else [sample.key for sample in source.load().samples]
    return (
        get_cache_root() / "source-models" / f"{compute_key(training, architecture, images)[:16]}.safetensors"
    )


def ensure_trained_model(data: str, architecture: str, runtime: Runtime) -> None:
    """Train the model unless it is cached. Raises MissingError for missing images or initial weights."""
    path = get_trained_model_path(data, architecture)
    if not path.exists():
        source = ClassificationData(data, "source").load()
        path.parent.mkdir(parents=True, exist_ok=True)
        labels = source.labels.tolist()
        training.train_source_model(source.samples, labels, source.classes, architecture, path, runtime)
