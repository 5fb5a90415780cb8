"""What is timed. `quick` shrinks each suite until it shows only that the suite runs."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from benchmarks.harness import Benchmark, Call, Comparison

REFERENCE, LIBRARY = "reference, fp32", "library, fp32"
COMMAND_ALLOCATOR = "library, fp32, the command's allocator"
VLODTTA = ["-m", "vlodtta_lib"]
FIVE_CLASSES = "person,cat,cup,bottle,horse"


@dataclass(frozen=True)
class Setup:
    directory: Path
    device: str
    default_precision: str
    quick: bool

    @property
    def on_gpu(self) -> bool:
        return self.device == "cuda"

    def choose_size(self, full, quick):
        return quick if self.quick else full

    @property
    def image_count(self) -> int:
        """A GPU is timed on enough images to fill two of the library's batches."""
        return self.choose_size(64, 2) if self.on_gpu else 1

    @cached_property
    def yolo_world_weights(self) -> Path:
        return Call("detection:save_yolo_world", directory=self.directory).run_in_subprocess()

    def compare_with_reference(self, module: str, **arguments) -> tuple[dict[str, Call], list[Comparison]]:
        """The library in fp32, and at the default precision if that differs, against the reference."""
        arguments["device"] = self.device
        implementations = {REFERENCE: Call(f"{module}:set_up_reference", **arguments)}
        for precision in dict.fromkeys(["fp32", self.default_precision]):
            call = Call(f"{module}:set_up_library", precision=precision, **arguments)
            implementations[f"library, {precision}"] = call
        return implementations, [Comparison(name, REFERENCE) for name in list(implementations)[1:]]

    def call_detector(self, **arguments) -> Call:
        return Call("detection:set_up_library", device=self.device, **arguments)

    def save_photographs(self, count: int, size: tuple[int, int] = (640, 480)) -> str:
        directory = self.directory / f"{count}-images-{size[0]}"
        call = Call("detection:save_photographs", directory=directory, count=count, size=size)
        return str(call.run_in_subprocess())

    def make_detect_arguments(self, image_count: int, size: int) -> list[str]:
        """The arguments that `vlodtta detect` and `plain_detect` share."""
        options = {
            "classes": FIVE_CLASSES,
            "weights": Call("detection:locate_weights", detector="yolov5n").run_in_subprocess(),
            "size": self.choose_size(size, 64),
            "device": self.device,
            "out": self.directory / f"detections-{image_count}",
        }
        return [self.save_photographs(image_count), *(f"--{name}={value}" for name, value in options.items())]


def _compare_yolo(setup: Setup, task: dict) -> tuple[dict[str, Call], list[Comparison]]:
    implementations, comparisons = setup.compare_with_reference("detection", **task)
    if not setup.on_gpu:
        implementations[COMMAND_ALLOCATOR] = setup.call_detector(as_command=True, **task)
        comparisons.append(Comparison(COMMAND_ALLOCATOR, REFERENCE))
    return implementations, comparisons


def _add_pass_costs(setup: Setup, task: dict, implementations: dict, comparisons: list) -> None:
    """Add the cost of `vlod-tta` and `vlod-tta-plus` in zero-shot passes."""
    for method in ("zero-shot", "vlod-tta-plus"):
        implementations[method] = setup.call_detector(method=method, **task)
    comparisons += [Comparison(name, "zero-shot", "cost") for name in (LIBRARY, "vlod-tta-plus")]


def define_yolo_world(setup: Setup) -> Iterator[Benchmark]:
    for size in setup.choose_size((320, 640), (64,)):
        options = {"weights": setup.yolo_world_weights, "size": size}
        task = {"detector": "yolo-world-s", "options": options, "embedding_width": 512}
        task |= {"class_count": 80, "image_count": setup.image_count}
        implementations, comparisons = _compare_yolo(setup, task)
        baseline = "ultralytics' zero-shot"
        implementations[baseline] = Call("detection:set_up_ultralytics", device=setup.device, **task)
        comparisons.append(Comparison(LIBRARY, baseline, "cost"))
        title = f"vlod-tta, YOLO-World-S (random weights), {size} px, 80 classes, images: {setup.image_count}"
        yield Benchmark(title, implementations, comparisons, setup.choose_size(5, 1), warm_up=True)


def define_yolov5n(setup: Setup) -> Iterator[Benchmark]:
    size, image_count = setup.choose_size((640, max(setup.image_count, 4)), (64, 1))
    task = {"detector": "yolov5n", "options": {"size": size}, "class_count": 80, "image_count": image_count}
    implementations, comparisons = _compare_yolo(setup, task)
    _add_pass_costs(setup, task, implementations, comparisons)
    title = f"vlod-tta, YOLOv5n, {size} px, 80 classes, images: {image_count}"
    yield Benchmark(title, implementations, comparisons, setup.choose_size(5, 1), warm_up=True)


def define_classes(setup: Setup) -> Iterator[Benchmark]:
    size, class_count = setup.choose_size((640, 1200), (64, 100))
    task = {"detector": "yolo-world-s", "options": {"weights": setup.yolo_world_weights, "size": size}}
    task |= {"image_count": setup.image_count, "embedding_width": 512}
    implementations = {
        f"{count} classes": setup.call_detector(class_count=count, **task) for count in (class_count, 80)
    }
    title = f"vlod-tta, YOLO-World-S (random weights), {size} px, 16 prompts per class"
    comparisons = [Comparison(*implementations, "cost")]
    yield Benchmark(title, implementations, comparisons, setup.choose_size(5, 1), warm_up=True)


def define_owl_vit(setup: Setup) -> Iterator[Benchmark]:
    class_count = setup.choose_size(20, 2)
    task = {
        "detector": "owl-vit",
        "options": {},
        "class_count": class_count,
        "image_count": setup.image_count,
    }
    implementations, comparisons = setup.compare_with_reference("detection", **task)
    _add_pass_costs(setup, task, implementations, comparisons)
    all_blocks = "library, fp32, adapters in all 12 blocks"
    implementations[all_blocks] = setup.call_detector(**task | {"options": {"adapter_blocks": 12}})
    comparisons.append(Comparison(LIBRARY, all_blocks))
    title = f"vlod-tta, OWL-ViT, 768 px, {class_count} classes, images: {setup.image_count}"
    yield Benchmark(title, implementations, comparisons, setup.choose_size(3, 1), warm_up=not setup.quick)


def define_grounding_dino(setup: Setup) -> Iterator[Benchmark]:
    size, embedding_width = setup.choose_size((800, 256), (64, 64))
    save = Call("detection:save_grounding_dino", directory=setup.directory, full_size=not setup.quick)
    task = {"detector": "grounding-dino-t", "options": {"weights": save.run_in_subprocess(), "size": size}}
    task |= {"class_count": 20, "image_count": min(setup.image_count, 8), "embedding_width": embedding_width}
    implementations, comparisons = setup.compare_with_reference("detection", **task)
    implementations = {name: implementations[name] for name in (REFERENCE, LIBRARY)}  # it never uses bf16
    title = (
        f"vlod-tta, Grounding DINO T (random weights), {size} px, 20 classes, images: {task['image_count']}"
    )
    yield Benchmark(title, implementations, comparisons[:1], 3 if setup.on_gpu else 1, warm_up=setup.on_gpu)


def _define_grid(setup: Setup, title: str, variants: list[tuple[str, dict]]) -> Iterator[Benchmark]:
    image_count = setup.choose_size(8 if setup.on_gpu else 2, 1)
    implementations, comparisons = setup.compare_with_reference(
        "grids", variants=variants, image_count=image_count
    )
    title = f"{title}, OWL-ViT, {image_count} snowy images, from files to mAP"
    yield Benchmark(title, implementations, comparisons, 3 if setup.on_gpu else 1)


def define_table(setup: Setup) -> Iterator[Benchmark]:
    methods = setup.choose_size(("zero-shot", "tpt", "vpt", "dpe", "adapter", "vlod-tta"), ("tpt", "dpe"))
    # The reference VPT has no automatic step.
    variants = [(name, {"rate": 5e-4} if name == "vpt" else {}) for name in methods]
    return _define_grid(setup, f"a main table's {len(methods)} methods", variants)


def define_sweep(setup: Setup) -> Iterator[Benchmark]:
    points = [{"gamma": gamma} for gamma in (0.6, 1.1, 1.6)] + [{"rate": rate} for rate in (1e-4, 2e-3, 5e-3)]
    variants = [("vlod-tta", settings) for settings in setup.choose_size(points, points[:1])]
    return _define_grid(setup, f"a sweep of {len(variants)} settings of gamma and the rate", variants)


def define_rescoring(setup: Setup) -> Iterator[Benchmark]:
    task = {"image_count": setup.choose_size(6, 1), "device": setup.device}
    implementations = {
        "ips at a new rho, zero-shot stored": Call("grids:set_up_rescoring", **task),
        "zero-shot, empty store": Call("grids:set_up_library", variants=[("zero-shot", {})], **task),
    }
    title = f"a prompt setting on stored first passes, OWL-ViT, {task['image_count']} snowy images"
    yield Benchmark(title, implementations, [Comparison(*implementations, "cost")], setup.choose_size(3, 1))


def define_vlbo(setup: Setup) -> Iterator[Benchmark]:
    batch_size, round_count = setup.choose_size((128, 15) if setup.on_gpu else (32, 1), (4, 1))
    save_text = Call("openworld:save_text_embeddings", directory=setup.directory, device=setup.device)
    task = {"batch_size": batch_size, "batch_count": round_count, "text_path": save_text.run_in_subprocess()}
    implementations, comparisons = setup.compare_with_reference("openworld", **task)
    cached = f"{LIBRARY}, CLIP's embeddings cached"
    implementations[cached] = Call("openworld:set_up_library", cache_images=True, device=setup.device, **task)
    title = f"vlbo, ResNet-50 and CLIP ViT-B/16, 1,000 classes, a batch of {batch_size}"
    yield Benchmark(title, implementations, [*comparisons, Comparison(cached, REFERENCE)], round_count)


def define_intervals(setup: Setup) -> Iterator[Benchmark]:
    image_count = setup.choose_size(1000, 20)
    implementations = {
        "library, with its bootstrap": Call("scoring:set_up_library", image_count=image_count),
        "pycocotools, no interval": Call("scoring:set_up_pycocotools", image_count=image_count),
    }
    title = (
        f"mAP, AP50 and AP75 (checked equal), {image_count:,} images, 80 classes, 100 detections per image"
    )
    yield Benchmark(title, implementations, [Comparison(*implementations)], check_equal=True)


def define_start_up(setup: Setup) -> Iterator[Benchmark]:
    commands = {f"vlodtta {command}": [*VLODTTA, *command.split()] for command in ("--help", "data list")}
    yield Benchmark("start-up", commands, [Comparison(name, None, "seconds") for name in commands], 5)


def _make_detect_command(arguments: list[str]) -> list[str]:
    return ["detect", *arguments, "--detector=yolov5n", "--method=vlod-tta", "--precision=fp32"]


def define_command(setup: Setup) -> Iterator[Benchmark]:
    for image_count in setup.choose_size((1, 48), (1,)):
        arguments = setup.make_detect_arguments(image_count, 640)
        commands = {
            LIBRARY: VLODTTA + _make_detect_command(arguments),
            REFERENCE: ["-m", "benchmarks.plain_detect", *arguments],
        }
        title = f"`vlodtta detect`, vlod-tta, YOLOv5n, 640 px, start to exit, images: {image_count}"
        yield Benchmark(title, commands, [Comparison(*commands)])


def define_notebook(setup: Setup) -> Iterator[Benchmark]:
    import nbformat

    image_count = setup.choose_size(12, 1)
    arguments, commands = setup.make_detect_arguments(image_count, 640), {}
    for name, module, argv in (
        (LIBRARY, "vlodtta_lib.cli", _make_detect_command(arguments)),
        (REFERENCE, "benchmarks.plain_detect", arguments),
    ):
        cell = nbformat.v4.new_code_cell(f"from {module} import main\nassert not main({json.dumps(argv)})")
        path = setup.directory / f"{module}.ipynb"
        nbformat.write(nbformat.v4.new_notebook(cells=[cell]), path)
        commands[name] = ["-m", "papermill", str(path), str(path), "-k", "python3", "-l", "python"]
    title = f"the same detection in a notebook under papermill, images: {image_count}"
    yield Benchmark(title, commands, [Comparison(*commands)])


def define_detect_loop(setup: Setup) -> Iterator[Benchmark]:
    implementations = {
        f"from call {count:,}": Call(
            "detection:set_up_detect_loop", previous_call_count=count, device=setup.device
        )
        for count in setup.choose_size((3000, 30), (3, 1))
    }
    title = "`detect()` in a loop, zero-shot, YOLOv5n, 64 px, one new image per call"
    yield Benchmark(title, implementations, [Comparison(*implementations, "cost")], setup.choose_size(21, 1))


def define_detect_memory(setup: Setup) -> Iterator[Benchmark]:
    commands = {
        f"{count} images": VLODTTA + _make_detect_command(setup.make_detect_arguments(count, 256))
        for count in setup.choose_size((200, 20), (10, 1))
    }
    title = "`vlodtta detect`, vlod-tta, YOLOv5n, 256 px, ten times the images"
    yield Benchmark(title, commands, [Comparison(*commands, "memory")])


def _make_classify_command(setup: Setup, directory: str, *options: str) -> list[str]:
    output_directory = setup.directory / "predictions"
    return [
        *VLODTTA,
        "classify",
        directory,
        f"--out={output_directory}",
        f"--device={setup.device}",
        *options,
    ]


def define_classify(setup: Setup) -> Iterator[Benchmark]:
    image_count = setup.choose_size(10, 1)
    directory = setup.save_photographs(image_count)
    five_classes = f"--classes={FIVE_CLASSES}"
    commands = {
        "every default: 1,000 classes": _make_classify_command(setup, directory),
        "the default method, five classes": _make_classify_command(setup, directory, five_classes),
        "clip, five classes": _make_classify_command(setup, directory, five_classes, "--method=clip"),
    }
    *subjects, baseline = commands
    title = f"`vlodtta classify`, {image_count} images, empty caches, start to exit"
    yield Benchmark(title, commands, [Comparison(name, baseline, "cost") for name in subjects])


def define_classify_memory(setup: Setup) -> Iterator[Benchmark]:
    image_count = setup.choose_size(500, 2)
    directory = setup.save_photographs(image_count, (4000, 3000))
    commands = {"default method": _make_classify_command(setup, directory, f"--classes={FIVE_CLASSES}")}
    title = f"`vlodtta classify`, five classes, {image_count} files of 12 MP (48 distinct photographs)"
    yield Benchmark(title, commands, [Comparison(*commands, None, "seconds")])


SUITES: dict[str, Callable[[Setup], Iterator[Benchmark]]] = {
    name.removeprefix("define_").replace("_", "-"): function
    for name, function in list(globals().items())
    if name.startswith("define_")
}
