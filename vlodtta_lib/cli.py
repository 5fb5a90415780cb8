"""The `vlodtta` command: argument parsing, and the only module that names flags.

Defaults and validation belong to the Python API, which is imported only after parsing.
"""

import argparse
import atexit
import gc
import importlib
import io
import os
import re
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

from vlodtta_lib.api import SkippedImageWarning
from vlodtta_lib.errors import UserError

OPTIONS: dict[str, dict[str, Any]] = {
    "--out": {"metavar": "DIR", "required": True, "help": "the output directory"},
    "--classes": {"metavar": '"a,b,c"', "help": "class names, or a file of them"},
    "--method": {"metavar": "NAME"},
    "--detector": {
        "metavar": "NAME",
        "help": "owl-vit (default), owlv2, yolov5n, yolo (with --weights), yolo-world-s, yolo-world-l, "
        "grounding-dino-t, grounding-dino-b or mmdet",
    },
    "--prompts": {"metavar": "FILE", "help": "YAML or JSON with prompts per class (default: built in)"},
    "--size": {"metavar": "PIXELS", "type": int, "help": "the detector's input size"},
    "--config": {"metavar": "FILE", "help": "the config of --detector mmdet"},
    "--model": {
        "metavar": "NAME",
        "help": "a source model: resnet50, cifar10-resnet32, cifar100-resnet56, a timm name or a file",
    },
    "--clip": {"metavar": "NAME", "help": "vit-b-16 (default), rn50 or a file; or YOLO-World's text encoder"},
    "--source-images": {"metavar": "DATASET", "help": "clean images of the classes, for eata and owttt"},
    "--split": {"metavar": "NAME", "help": "report (default), tune, or a name such as test"},
    "--limit": {"metavar": "N", "type": int, "help": "use N of the set's images, always the same ones"},
    "--executor": {
        "choices": ["local", "slurm"],
        "help": "distribute the work over this machine's GPUs, or over a Slurm cluster",
    },
    "--plugin": {
        "metavar": "FILE",
        "action": "append",
        "help": "a Python file that registers your own methods or detectors",
    },
    "--weights": {
        "metavar": "PATH",
        "help": "the detector's or source model's weights, or OWNER/NAME of a detector on Hugging Face",
    },
    "--device": {"help": "auto (default), cpu, cuda, cuda:1, ..."},
    "--precision": {"choices": ["auto", "bf16", "fp32", "fp64"]},
    "--seed": {"type": int, "metavar": "N"},
    "--set": {
        "metavar": "NAME=VALUE",
        "action": "append",
        "help": "a setting, for every method that has it; METHOD.NAME=VALUE is for one method",
    },
}
COMMON_FLAGS = "--weights --device --precision --seed --plugin"


class Command(NamedTuple):
    target: str  # "module:function" in vlodtta_lib.api
    parser: "Parser"
    uses_torch: bool


class StoreOnce(argparse.Action):
    """Reject two different values, of which argparse would silently keep the last."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        if hasattr(namespace, self.dest) and getattr(namespace, self.dest) != values:
            parser.error(f"{option_string} is given twice; it takes one value")
        setattr(namespace, self.dest, values)


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options, argument_default=argparse.SUPPRESS, allow_abbrev=False)
        self.register("action", None, StoreOnce)
        self.flags: dict[str, str] = {}  # by the name of the Python parameter

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message}. See `{self.prog} --help`.\n")

    def add_option(self, flag: str, **overrides: Any) -> None:
        action = self.add_argument(flag, **OPTIONS.get(flag, {}) | overrides)
        self.flags[action.dest] = flag

    def add_options(self, flags: str) -> None:
        for flag in flags.split():
            self.add_option(flag)


def make_parser() -> Parser:
    parser = Parser(prog="vlodtta", description="Test-time adaptation with VLOD-TTA and VLBO.")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)

    def add_command(
        name: str, summary: str, target: str, uses_torch: bool = False, group: Any = commands
    ) -> Parser:
        command_parser = group.add_parser(name, help=summary, description=summary)
        command_parser.set_defaults(command=Command(target, command_parser, uses_torch))
        return command_parser

    def add_group(name: str, summary: str) -> Any:
        group_parser = commands.add_parser(name, help=summary, description=summary)
        return group_parser.add_subparsers(metavar="ACTION", required=True)

    run = add_command("run", "execute notebooks, and write their figures and tables", "notebooks:run")
    run.add_argument("notebooks", metavar="NOTEBOOK", nargs="*", help="a name or a path (default: all)")
    run.add_option("--profile", metavar="NAME", help="demo (default), sample, paper, or a YAML file")
    run.add_option(
        "-p", dest="parameters", metavar=("NAME", "VALUE"), nargs=2, action="append", help="a parameter"
    )
    run.add_option("--out", required=False, help="default: figures/<profile>")
    run.add_option(
        "--plan", action="store_true", help="only list what is missing, stored and left to compute"
    )
    run.add_option("--only", metavar="NAME", action="append", help="only this table or figure")
    run.add_option("--data", metavar="NAME", action="append", help="only the experiments on this data set")
    run.add_option("--detector", action="append", help="only the experiments with this detector")
    run.add_option("--method", action="append", help="only the experiments with this method")
    run.add_options(f"--executor {COMMON_FLAGS}")

    detect = add_command("detect", "detect objects in images and videos", "detect:detect", uses_torch=True)
    detect.add_argument("images", metavar="INPUT", nargs="+", help="an image, a video or a directory")
    detect.add_option(
        "--classes", help="class names, or a file of them (default: the detector's, if it has any)"
    )
    detect.add_option("--method", help="vlod-tta-plus (default), vlod-tta, zero-shot, ...")
    detect.add_option(
        "--min-score", metavar="X", type=float, help="default: per detector; 0 for COCO scoring"
    )
    detect.add_option(
        "--frame-stride", metavar="N", type=int, help="use every Nth frame of a video (default 1)"
    )
    detect.add_option(
        "--format", metavar="NAME", action="append", help="coco (always written), coco-results, yolo or csv"
    )
    detect.add_option(
        "--no-draw", dest="draw", action="store_false", help="write no annotated images or videos"
    )
    detect.add_options(f"--out --detector --prompts --size --config --clip --executor {COMMON_FLAGS} --set")

    classify = add_command(
        "classify", "assign a class or `unknown` to images", "classify:classify", uses_torch=True
    )
    classify.add_argument("images", metavar="INPUT", nargs="+", help="an image or a directory")
    classify.add_option("--classes", help="any names, for CLIP alone; with --model, some of the model's")
    classify.add_option("--method", help="vlbo-plus (default), vlbo, clip, test, ...")
    classify.add_option(
        "--min-probability", metavar="X", type=float, help="below it an image is `unknown` (default 0.5)"
    )
    classify.add_options(f"--out --model --clip --source-images {COMMON_FLAGS} --set")

    evaluate = add_command(
        "evaluate", "compare methods on a labelled set", "evaluate:evaluate", uses_torch=True
    )
    evaluate.add_argument("dataset", metavar="DATASET", help="a name, or the path of a labelled set")
    evaluate.add_option("--method", required=True, action="append", help="once per method")
    evaluate.add_options("--out --split --limit")
    evaluate.add_option("--corruption", metavar="NAME:SEVERITY", action="append", help="such as snow:5")
    evaluate.add_options("--detector --prompts --size --config --model")
    evaluate.add_option(
        "--outliers", metavar="DATASET", help="images of no known class: a name or a directory"
    )
    evaluate.add_option("--ratio", metavar="X", type=float, help="outliers per known image (default 1)")
    evaluate.add_option("--orders", metavar="N", type=int, help="shuffles of the stream to pool (default 1)")
    evaluate.add_options(f"--clip --source-images --executor {COMMON_FLAGS} --set")

    methods = add_command(
        "methods", "list methods, settings and defaults", "methods:describe_methods", uses_torch=True
    )
    methods.add_argument("names", metavar="METHOD", nargs="*", help="default: all")
    methods.add_options("--detector --model --plugin")

    data = add_group("data", "list, fetch or check data sets")
    add_command("list", "list the data sets, and whether they are present", "data:list_datasets", group=data)
    fetch = add_command("fetch", "download and unpack a data set", "data:fetch_dataset", group=data)
    fetch.add_argument("name", metavar="NAME")
    fetch.add_option(
        "--archive", dest="archives", metavar="FILE", action="append", help="a file that you have"
    )
    check = add_command(
        "check", "read a data set, and show what was understood", "data_check:check_dataset", group=data
    )
    check.add_argument("name", metavar="NAME", help="a name or a path")
    check.add_option(
        "--split", help="default: every split of a manifest, or the split that evaluate would use"
    )
    check.add_option(
        "--out", required=False, help="the directory for the contact sheet (default: in the cache)"
    )

    cache = add_group("cache", "show or clear stored results and embeddings")
    add_command("info", "show the location and size of the caches", "cache:describe_cache", group=cache)
    add_command("clear", "delete stored results and embeddings", "cache:clear_cache", group=cache)

    init = add_command("init", "copy the notebooks, profiles and manifests, to edit", "notebooks:init")
    init.add_argument("directory", metavar="DIR")

    train = add_command(
        "train", "train a source model, or fine-tune YOLO-World", "train:train", uses_torch=True
    )
    train.add_argument("dataset", metavar="DATASET")
    train.add_option("--out", metavar="FILE", help="a new file: .safetensors for a model, .pt for a detector")
    train.add_option("--model", help="the architecture, such as resnet50 or resnet18.a1_in1k")
    train.add_option("--detector", help="yolo-world-s or yolo-world-l")
    train.add_option("--split", help="default: source for a model, train for a detector")
    train.add_options(f"--limit {COMMON_FLAGS}")
    train.add_option("--set", help="a setting of the recipe, such as epochs=5")
    return parser


def replace_parameter_names(message: object, flags: Mapping[str, str]) -> str:
    """Rewrite the Python parameters in `message` as flags: `name`, `name=value`, and a leading name=value."""

    def replace_quoted(match: re.Match[str]) -> str:
        name, value = match.groups()
        return " ".join(filter(None, [flags[name], value])) if name in flags else match[0]

    text = re.sub(r"`(\w+)(?:=([^`]*))?`", replace_quoted, str(message))
    return re.sub(r"^(\w+)(?==)", lambda match: flags.get(match[1], match[1]), text)


def import_function(command: Command) -> Callable[..., Any]:
    module_name, function_name = command.target.split(":")
    return getattr(importlib.import_module(f"vlodtta_lib.api.{module_name}"), function_name)


def prepare_process(command: Command) -> None:
    """Import PyTorch and change process-wide settings. Only for a process that runs nothing but `command`."""
    from vlodtta_lib.runtime.progress import show_progress

    gc.disable()  # PyTorch's modules hold no garbage, yet scanning them for it costs seconds
    with show_progress("Loading libraries"):
        from vlodtta_lib.runtime.optimizations import configure_allocator

        import_function(command)
    gc.freeze()
    gc.enable()
    atexit.register(gc.unfreeze)  # otherwise Triton's bindings report their objects as leaks
    configure_allocator()


def run_command(command: Command, options: dict[str, Any]) -> Sequence[str]:
    """Call the API function, print its result, and return the failures that did not stop it."""
    function = import_function(command)
    if command.target == "notebooks:run":  # its kernels load the plugins
        return function(**options)
    if "plugin" in options:
        from vlodtta_lib.plugins import load_plugins

        load_plugins(options.pop("plugin"))
    result = function(**options)
    if isinstance(result, os.PathLike):
        print(f"Wrote {result}")
        return []
    print(replace_parameter_names(result, command.parser.flags))
    if "out" in options:
        print(f"Results are in {options['out']}")
    skipped_messages = [f"skipped: {message}" for message in getattr(result, "skipped", ())]
    return [*skipped_messages, *getattr(result, "drawing_failures", ())]


def main(arguments: Sequence[str] | None = None) -> int:
    """Return 0 on success, 1 if results were written but some images or notebooks failed, 2 on an error."""
    options = vars(make_parser().parse_args(arguments))
    command: Command = options.pop("command")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for a name that the terminal's encoding lacks
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")

    def print_message(message: object, *_: object, prefix: str = "", **__: object) -> None:
        print(f"vlodtta: {prefix}{replace_parameter_names(message, command.parser.flags)}", file=sys.stderr)

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", SkippedImageWarning)  # printed last, as failures
            warnings.showwarning = print_message
            if arguments is None and command.uses_torch:
                prepare_process(command)
            failures = run_command(command, options)
    except (UserError, OSError) as error:
        print_message(error, prefix="error: ")
        return 2
    except (MemoryError, RuntimeError) as error:
        # PyTorch's CPU allocator raises a plain RuntimeError.
        if isinstance(error, RuntimeError) and "can't allocate memory" not in str(error):
            raise
        advice = " Reduce `size`." if "size" in options else ""
        print_message(f"Out of memory.{advice} Finished work is stored.", prefix="error: ")
        return 2
    except KeyboardInterrupt:
        print("\nvlodtta: interrupted. Finished work is stored; the same command resumes.", file=sys.stderr)
        return 130
    for failure in failures:
        print_message(failure)
    return 1 if failures else 0
