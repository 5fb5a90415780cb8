"""Run the workbook's notebooks headless, or copy them out to edit."""

import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from vlodtta_lib.api.outputs import validate_output_directory
from vlodtta_lib.data import ClassificationData, DetectionData
from vlodtta_lib.errors import MissingError, UserError
from vlodtta_lib.notebook import kernel
from vlodtta_lib.notebook.parameters import (
    get_default_output_directory,
    list_declared_parameters,
    parse_parameter_value,
    split_names,
)
from vlodtta_lib.notebook.profiles import DetectionRow, Profile, load_profile
from vlodtta_lib.paths import find_workbook_root, get_packaged_workbook
from vlodtta_lib.report.catalog import list_output_names, read_code_cells
from vlodtta_lib.report.claims import load_claims
from vlodtta_lib.report.directory import ResultsDirectory
from vlodtta_lib.report.verdicts import write_results_page
from vlodtta_lib.validation import make_unknown_name_error

WORKBOOK_DIRECTORIES = ("notebooks", "data_manifests")
TEMPLATE = "template"  # runs only when it or one of its tables is named

type Parameters = dict[str, Any]


def run(
    notebooks: Sequence[str] = (),
    parameters: Sequence[Sequence[str]] = (),
    plan: bool = False,
    **options: Any,
) -> list[str]:
    """Execute notebooks through papermill. One that fails stops no other.

    Args:
        notebooks: Names or paths; by default all, or those that write the outputs in `only`.
        parameters: (name, text) pairs, as `-p` gives them.
        plan: Only print what each table needs.
        **options: More parameters, such as `profile`, `out`, `only`, `data`, `detector` and `method`.

    Returns:
        One message per notebook that failed.

    Example:
        run(profile="sample", only="vlod-tta_table_03", plan=True)
    """
    values = _merge_parameters(parameters, options)
    profile = load_profile(values.setdefault("profile", "demo"))
    only = split_names("only", values.get("only"))
    paths = _find_notebooks(notebooks, include_template=bool(only))
    out = values.get("out", get_default_output_directory(profile.name))
    executed_names = [f"executed/{path.name}" for path in paths]
    output_directory = validate_output_directory(out, executed_names, paths).absolute()
    values["out"] = str(output_directory)
    jobs = _assign_parameters(paths, values, only)
    _check_runtime(values)

    table_jobs = {path: job for path, job in jobs.items() if _declares_tables(path)}
    if plan or profile.as_paper:
        print(_plan_jobs(table_jobs, values), flush=True)
    if plan:
        return []
    ResultsDirectory(output_directory).check_profile(profile.name)
    if table_jobs and not profile.as_paper and not only and "data" not in values:
        _check_profile_data(profile)

    (output_directory / "executed").mkdir(parents=True, exist_ok=True)
    failures = []
    for number, (path, job) in enumerate(jobs.items(), 1):
        print(f"[{number}/{len(jobs)}] {path.stem}", flush=True)
        if cause := kernel.execute_notebook(path, output_directory / "executed" / path.name, job):
            failures.append(f"{path.stem} failed: {cause}")
            if number < len(jobs):  # the rest may take hours
                print(failures[-1], file=sys.stderr)
    page = write_results_page(output_directory)
    print(f"Results are in {output_directory}. Its {page.name} lists those on the papers.")
    return failures


def init(directory: str | Path) -> Path:
    """Copy the notebooks, profiles and manifests. Commands and notebooks inside the copy use the copy."""
    target = Path(directory).expanduser()
    for name in WORKBOOK_DIRECTORIES:
        if (target / name).exists():
            raise UserError(f"{target / name} exists already, and is left as it is. Name a new directory.")
    ignore = shutil.ignore_patterns(".*", "__pycache__")
    for name in WORKBOOK_DIRECTORIES:
        shutil.copytree(
            get_packaged_workbook() / name, target / name, ignore=ignore, copy_function=shutil.copyfile
        )
    return target


def _find_notebooks(names: Sequence[str], include_template: bool) -> list[Path]:
    """A name may end in `.ipynb`, or be a path."""
    directory = find_workbook_root() / "notebooks"
    available = {path.stem: path for path in sorted(directory.glob("[!.]*.ipynb"))}
    paths: dict[str, Path] = {}
    for name in names or [stem for stem in available if include_template or stem != TEMPLATE]:
        path = Path(name).expanduser()
        if path.suffix != ".ipynb" or not path.is_file():
            stem = name.removesuffix(".ipynb")
            if stem not in available:
                raise make_unknown_name_error("notebook", name, available)
            path = available[stem]
        if not paths.setdefault(path.name, path).samefile(path):
            raise UserError(f"Two notebooks are named {path.name}. Run each with its own `out`.")
    if not paths:
        raise UserError(f"{directory} holds no notebooks. `vlodtta init DIR` makes a new copy of them.")
    return list(paths.values())


def _merge_parameters(parameters: Sequence[Sequence[str]], options: Mapping[str, Any]) -> Parameters:
    values = dict(options)
    for name, text in parameters:
        value = text if name in ("profile", "out", "only", "data") else parse_parameter_value(text)
        if values.setdefault(name, value) != value:
            raise UserError(f"The parameter {name} is given as {values[name]!r} and as {value!r}. Keep one.")
    for name in ("data", "detector", "method"):  # a notebook that takes one name gets no list
        if isinstance(values.get(name), list) and len(values[name]) == 1:
            (values[name],) = values[name]
    return values


def _assign_parameters(
    paths: Sequence[Path], values: Parameters, only: Sequence[str]
) -> dict[Path, Parameters]:
    """Give each notebook the parameters that it declares. With `only`, keep those with such an output."""
    declared = {path: list_declared_parameters(path) for path in paths}
    jobs = {
        path: {name: values[name] for name in names if name in values} for path, names in declared.items()
    }
    if only:
        outputs = {path: _list_selectable_names(path) for path in paths if "only" in declared[path]}
        known_outputs = [name for names in outputs.values() for name in names]
        for name in only:
            if name not in known_outputs:
                raise make_unknown_name_error("table or figure", name, known_outputs)
        selected = {path: [name for name in only if name in names] for path, names in outputs.items()}
        jobs = {path: jobs[path] | {"only": names} for path, names in selected.items() if names}
    known_names = dict.fromkeys(["profile", "out", *(name for path in jobs for name in declared[path])])
    for name in values.keys() - known_names.keys():
        raise make_unknown_name_error("parameter", name, known_names)
    return jobs


def _list_selectable_names(notebook: Path) -> list[str]:
    claim_ids = [claim_id for claim_id, claim in load_claims().items() if claim.notebook == notebook.stem]
    return [*list_output_names(notebook), *claim_ids]


def _declares_tables(notebook: Path) -> bool:
    return any("Workbook.from_parameters(" in cell.source for cell in read_code_cells(notebook))


def _check_runtime(values: Parameters) -> None:
    """Fail once here, not in each notebook. The defaults need no check, and so no import of PyTorch."""
    if values.keys() & {"device", "precision", "executor"}:
        from vlodtta_lib.experiments.executors import choose_executor

        device, precision = (str(values.get(name, "auto")) for name in ("device", "precision"))
        choose_executor(values.get("executor")).resolve_runtime(device, precision)


def _check_profile_data(profile: Profile) -> None:
    """Raise if the profile needs data beyond the demo's, and none of it is on this machine."""
    reasons = []
    for row in profile.list_rows():
        name = row.name if isinstance(row, DetectionRow) else row.known
        if not name.startswith("demo-"):
            data_class = DetectionData if isinstance(row, DetectionRow) else ClassificationData
            if not (reason := data_class(name, row.split).missing()):
                return
            reasons.append(reason)
    if reasons:
        raise MissingError(
            f"None of the data of the profile {profile.name} is on this machine, so nothing was written. "
            f"{reasons[0]} `plan` lists the rest."
        )


def _plan_jobs(jobs: Mapping[Path, Parameters], values: Parameters) -> str:
    from vlodtta_lib.notebook import plan
    from vlodtta_lib.notebook.grid_results import Execution

    outputs = {
        name: grid for path, job in jobs.items() for name, grid in plan.collect_outputs(path, job).items()
    }
    device, precision = (str(values.get(name, "auto")) for name in ("device", "precision"))
    return plan.format_plan(outputs, Execution(device, precision, values.get("executor")))
