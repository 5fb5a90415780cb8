"""A grid of experiments on OWL-ViT: decoding, corrupting, adapting and scoring. Models load beforehand."""

import functools
import itertools
import os
import tempfile

from benchmarks.detection import get_reference_settings, load_reference_model
from reference import baselines, vlod_tta
from vlodtta_lib.data import DetectionData, prompt_pool
from vlodtta_lib.detection.metrics import match_detections
from vlodtta_lib.detection.proposals import Detections
from vlodtta_lib.experiments.cells import DetectionCell
from vlodtta_lib.experiments.runner import run

REFERENCE_CLASSES = {"tpt": baselines.Tpt, "vpt": baselines.Vpt, "dpe": baselines.Dpe}
Variants = list[tuple[str, dict]]


def declare_snowy_data(image_count: int) -> DetectionData:
    return DetectionData("demo-photos", corruptions=("snow:3",), limit=image_count)


def set_up_library(variants: Variants, image_count: int, device: str, precision: str = "fp32"):
    run([DetectionCell(declare_snowy_data(1), "ips")], device, precision).frame()
    data, cache_root = declare_snowy_data(image_count), os.environ["VLODTTA_CACHE"]
    cells = [DetectionCell(data, method, settings=settings) for method, settings in variants]

    def run_with_empty_store():
        os.environ["VLODTTA_CACHE"] = tempfile.mkdtemp(dir=cache_root)
        return run(cells, device, precision).frame()

    return run_with_empty_store


def set_up_rescoring(image_count: int, device: str):
    """`ips` at a new `rho` in each round, after `zero-shot` is stored."""
    data = declare_snowy_data(image_count)
    run([DetectionCell(data, method) for method in ("zero-shot", "ips")], device, "fp32").frame()
    rho_values = (step / 100 for step in itertools.count(30))
    return lambda: run(
        [DetectionCell(data, "ips", settings={"rho": next(rho_values)})], device, "fp32"
    ).frame()


def set_up_reference(variants: Variants, image_count: int, device: str):
    data = declare_snowy_data(image_count).load()
    model = load_reference_model("owl-vit", {}, data.classes, device)
    pools = prompt_pool(data.classes, "generic")
    embed_cached = functools.cache(lambda texts, embed=model.embed: embed(list(texts)))
    model.embed = lambda texts: embed_cached(tuple(texts))
    methods = []
    for method, settings in variants:
        reference_class = REFERENCE_CLASSES.get(method, vlod_tta.VlodTta)
        reference_settings = get_reference_settings(reference_class, method, "owl-vit", settings)
        methods.append(reference_class(model, data.classes, pools, **reference_settings))
    warm_up = vlod_tta.VlodTta(model, data.classes, pools, rate=0, fusion=0)
    warm_up(data.samples[0].load())
    del model.embed  # TPT embeds again for every image

    def run_one_by_one():
        for method in methods:
            outputs = [method(sample.load()) for sample in data.samples]
            detections = [Detections(*(tensor.cpu().numpy() for tensor in output)) for output in outputs]
            match_detections(data.truths, detections, len(data.classes)).metrics()

    return run_one_by_one
