"""The object that a notebook drives: it declares experiments, and writes their tables and figures."""

import inspect
import os
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

import pandas as pd
from IPython.display import Image, Markdown, display
from matplotlib.figure import Figure

from vlodtta_lib.errors import MissingError, UserError
from vlodtta_lib.escaping import escape_markdown
from vlodtta_lib.experiments.executors import choose_executor
from vlodtta_lib.notebook import captions, evidence, frames, parameters, publish
from vlodtta_lib.notebook.experiment import Declaration, Entries, build_grid
from vlodtta_lib.notebook.grid import KEYS, Comparison, Grid
from vlodtta_lib.notebook.grid_results import Execution, GridResults
from vlodtta_lib.notebook.layout import ChartKind
from vlodtta_lib.notebook.parameters import Names, split_names
from vlodtta_lib.notebook.profiles import load_profile
from vlodtta_lib.notebook.selection import Half, Selection
from vlodtta_lib.notebook.variants import Variant
from vlodtta_lib.plugins import load_plugins
from vlodtta_lib.report import claims, output, style, verdicts
from vlodtta_lib.report.directory import ResultKeptError, ResultsDirectory
from vlodtta_lib.validation import NonNegativeInt, PositiveInt, make_unknown_name_error, validate_value

type Renderer = Callable[[GridResults], tuple[output.Caption, dict[str, bytes]]]


class Workbook:
    """A notebook's validated parameters. docs/notebooks.md describes each.

    Args:
        profile: The name or path of the profile that gives experiments their data, models and sizes.
        out: The results directory; by default figures/<profile>.
        device: "auto", "cpu", "cuda:1" and so on.
        precision: "auto", "bf16", "fp32" or "fp64".
        seed: Seeds the methods and the order of streams.
        executor: None for this process, "local" for this machine's GPUs, or "slurm".
        only: The tables, figures or claims to build; by default all.
        data: The sets to keep.
        detector: The detectors to keep, or to use in place of the profile's.
        method: The methods to keep beside each control.
        methods: Methods to add to the main tables.
        half: "both", "detection" or "open-world".
        weights: Another checkpoint for `detector`, or else for the profile's default detector.
        limit: At most this many images per set.
        plugin: Python files that register methods or detectors.
        dry_run: Only record in `planned_outputs` what each output needs, for `vlodtta run --plan`.

    Example:
        book = Workbook("sample", only="vlod-tta_table_03", limit=50)
    """

    def __init__(
        self,
        profile: str | Path = "demo",
        out: str | Path | None = None,
        device: str = "auto",
        precision: str = "auto",
        seed: int = 0,
        executor: str | None = None,
        *,
        only: Names = None,
        data: Names = None,
        detector: Names = None,
        method: Names = None,
        methods: Names = None,
        half: str = "both",
        weights: str | Path | None = None,
        limit: int | None = None,
        plugin: str | Path | Sequence[str | Path] | None = None,
        dry_run: bool = False,
    ) -> None:
        parameters.reject_unknown_parameters()
        load_plugins(plugin or None)
        self.profile = load_profile(profile)
        default_directory = parameters.get_default_output_directory(self.profile.name)
        self.output_directory = Path(str(out)).expanduser().absolute() if out else default_directory
        self.device, self.precision, self.executor = str(device), str(precision), executor or None
        choose_executor(self.executor).resolve_runtime(self.device, self.precision)
        self.seed = validate_value("seed", seed, NonNegativeInt)
        self.selection = Selection(
            half=validate_value("half", half, Half),
            only=split_names("only", only),
            data=split_names("data", data),
            detector=split_names("detector", detector),
            method=split_names("method", method),
            methods=split_names("methods", methods),
            weights=Path(str(weights)).expanduser().absolute() if weights else None,
            limit=validate_value("limit", None if limit == "" else limit, PositiveInt | None),
        )
        self.selection.validate_names(self.profile)
        self.dry_run = dry_run
        self.planned_outputs: dict[str, Grid] = {}
        self._execution = Execution(self.device, self.precision, self.executor)
        self._directory = ResultsDirectory(self.output_directory)
        self._known_names: dict[str, None] = {}
        self._refusals: dict[str, str] = {}
        style.apply_style()

    @classmethod
    def from_parameters(cls, namespace: Mapping[str, Any]) -> Self:
        """Create a workbook from a notebook's parameters cell.

        Args:
            namespace: The notebook's variables. Those named like an argument of `Workbook` are used.

        Returns:
            The workbook.

        Example:
            book = Workbook.from_parameters(globals())
        """
        return cls(
            **{name: namespace[name] for name in inspect.signature(cls).parameters if name in namespace}
        )

    def declare_experiment(
        self,
        name: str,
        methods: Sequence[str | Variant],
        *,
        data: Entries = None,
        detectors: Entries = None,
        limit: int | None = None,
        sweep: str = "",
        values: Sequence[Any] | None = None,
        accepts_extra_methods: bool = False,
    ) -> Grid:
        """Validate an experiment, and display its data, image counts, models and settings.

        Args:
            name: The profile's experiment that supplies whatever the other arguments leave out. With `data`,
                any name.
            methods: Names or `make_variant` results. The first is the control.
            data: Sets in place of the profile's: names, paths, or dictionaries like a profile's rows.
            detectors: Detectors in place of the profile's: names, or dictionaries like a profile's.
            limit: Images per set, in place of the profile's sizes.
            sweep: A setting that takes each of `values`, and its default.
            values: By default, the profile's `points` for that setting.
            accepts_extra_methods: Whether the notebook's parameter `methods` adds rows.

        Returns:
            The grid of cells, for `write_table`, `write_figure` and `evidence`.

        Example:
            gamma = book.declare_experiment("sweeps", ["zero-shot", "iwe"], sweep="gamma", values=[0, 1, 2])
        """
        declaration = Declaration(name, methods, data, detectors, limit, sweep, values, accepts_extra_methods)
        grid = build_grid(declaration, self.profile, self.selection, self.seed)
        if grid.is_enabled and not self.dry_run and not self.selection.only:
            display(Markdown(captions.format_declaration(name, grid)))
        return grid

    def list_detectors(self, experiment_name: str) -> list[str]:
        """Return the names of the detectors on which the profile's experiment of that name runs."""
        experiment = self.profile.find_experiment(experiment_name)
        detectors = getattr(experiment, "detectors", None) or [self.profile.detector]
        return [detector.name for detector in self.selection.select_detectors(detectors, "")]

    def write_table(
        self,
        name: str,
        title: str,
        grid: Grid,
        metrics: str | Sequence[str],
        *,
        gain: str | None = None,
        across: str | None = None,
        mean: bool = True,
        by_corruption: bool = False,
        chart: ChartKind | None = None,
        tabulate: Callable[[GridResults], pd.DataFrame] | None = None,
    ) -> pd.DataFrame:
        """Compute what the store lacks of `grid`, and write and display NAME.csv, NAME.md and NAME.tex.

        Args:
            name: The files' stem, which `only` selects.
            title: The caption's first sentence.
            grid: From `declare_experiment`, or a selection from it.
            metrics: The columns, such as "mAP", "AP50" or "ACC_H".
            gain: A metric whose paired gain over the grid's control becomes a column.
            across: A key whose values become columns, such as "method" or "value".
            mean: Whether to add a mean over the shifted sets.
            by_corruption: Whether each corruption gets a row. Otherwise they are averaged.
            chart: "methods", "sets" or "sweep" also plots the gain, or else the first metric.
            tabulate: Builds the frame in place of the scores, as `frames.tabulate_costs` does.

        Returns:
            The CSV's rows. It is empty if the table is skipped or nothing of it could run.

        Example:
            frame = book.write_table("gamma", "The cluster exponent", gamma, "mAP", gain="mAP", chart="sweep")
        """
        columns = [metrics] if isinstance(metrics, str) else list(metrics)
        chart = validate_value("chart", chart, ChartKind | None)
        if across and across not in KEYS:
            raise make_unknown_name_error("key for `across`", across, KEYS)
        if not tabulate:
            frames.check_metric_names(grid, [*columns, *filter(None, [gain])])
        frame = pd.DataFrame()

        def render(results: GridResults) -> tuple[output.Caption, dict[str, bytes]]:
            nonlocal frame
            if tabulate:
                frame = tabulate(results)
            else:
                frame = frames.tabulate_scores(results, columns, gain, mean, by_corruption)
            frame = frame.drop(columns=[key for key in KEYS if key in frame and set(frame[key]) == {""}])
            control = style.get_method_label(grid.variants[0])
            lead = publish.describe_metrics(frame, columns, f"{gain} over {control}" if gain else None)
            caption = publish.make_caption(name, title, results, self.profile.note, lead)
            return caption, publish.render_table(caption, frame, columns, gain, across, chart, control)

        suffixes = [*output.TABLE_SUFFIXES, *(output.FIGURE_SUFFIXES if chart else ())]
        self._write_output(name, title, grid, suffixes, render)
        return frame

    def write_figure(
        self, name: str, title: str, grid: Grid, draw: Callable[..., Figure], **options: Any
    ) -> None:
        """Compute what the store lacks of `grid`, and write and display NAME.png and NAME.pdf.

        Args:
            name: The files' stem, which `only` selects.
            title: The PNG's title. The PDF has none.
            grid: From `declare_experiment`, or a selection from it.
            draw: Takes the `GridResults` of the cells that ran, and `options`.
            **options: Passed to `draw`.

        Returns:
            None.

        Example:
            book.write_figure("examples", "Detections", pictures, detection_figures.plot_detections)
        """

        def render(results: GridResults) -> tuple[output.Caption, dict[str, bytes]]:
            finished = results.keep_finished()
            caption = publish.make_caption(name, title, finished, self.profile.note)
            return caption, output.render_figure(caption, draw(finished, **options))

        self._write_output(name, title, grid, output.FIGURE_SUFFIXES, render)

    def evidence(
        self, claim_id: str, comparisons: Grid | Comparison | Mapping[str, Grid | Comparison]
    ) -> None:
        """Record the measurement from which the results page judges a claim.

        Under `only`, a claim is recorded if it is named, or if the tables built so far complete its results.

        Args:
            claim_id: A key of `vlodtta_lib/report/claims.yaml`.
            comparisons: `treatment - control`, a grid whose own score is tested, or several of them by label.

        Returns:
            None.

        Example:
            book.evidence("vlod-iwe", components["iwe"] - components["adapter"])
        """
        metric = claims.get_claim(claim_id).metric
        labelled = comparisons if isinstance(comparisons, Mapping) else {"": comparisons}
        sides = [side for comparison in labelled.values() for side in evidence.list_sides(comparison)]
        grid = sum(sides[1:], sides[0])
        self._known_names[claim_id] = None
        if self.dry_run or not grid.is_enabled:
            return
        if self.selection.only and claim_id not in self.selection.only:
            built_cells = {id(cell) for built in self.planned_outputs.values() for cell in built.cells}
            if built_cells.isdisjoint(map(id, grid.cells)) or not self._execution.is_stored(grid):
                return
        scope = grid.scope
        is_papers_setup = self.profile.as_paper and not (scope or self.profile.limit)
        template = claims.Evidence(
            profile=self.profile.name, parts={}, same_as_paper=is_papers_setup, scope=scope
        )
        self._directory.check_profile(self.profile.name)
        measured = evidence.measure_claim(self._execution.run_grid(grid), labelled, metric, template)
        self._directory.write_evidence(claim_id, measured)

    def write_results_page(self) -> None:
        """Write the results directory's page of verdicts, and display a link to it.

        Returns:
            None.

        Raises:
            UserError: A name in `only` was never written, or an earlier result could not be replaced.

        Example:
            book.write_results_page()
        """
        for name in self.selection.only:
            if name not in self._known_names:
                raise make_unknown_name_error("table or figure in `only`:", name, self._known_names)
        if self.dry_run:
            return
        self._directory.check_profile(self.profile.name)
        page = verdicts.write_results_page(self.output_directory)
        display(Markdown(f"[Results and verdicts]({quote(Path(os.path.relpath(page)).as_posix())})"))
        if self._refusals:
            raise UserError(" ".join(self._refusals.values()))

    def _write_output(
        self, name: str, title: str, grid: Grid, suffixes: Collection[str], render: Renderer
    ) -> None:
        self._known_names[name] = None
        self._refusals.pop(name, None)
        is_named = name in self.selection.only
        if self.selection.only and not is_named:
            return
        scope = grid.scope
        if not grid.is_enabled or (scope and not grid.entries):
            if is_named:
                self._refusals[name] = f"{name} has no row for {scope or f'half={self.selection.half}'}."
            return
        self.planned_outputs[name] = grid
        if self.dry_run:
            return
        self._directory.check_profile(self.profile.name)
        destination = self._directory.select_destination(name, scope, suffixes)

        results = self._execution.run_grid(grid)
        basis = ""
        contents: dict[str, bytes] = {}
        if results.drop_not_run(grid).entries:
            try:
                caption, contents = render(results)
                basis = caption.summary
            except MissingError as error:
                entries = [replace(entry, not_run=str(error)) for entry in grid.entries]
                results = replace(results, grid=replace(grid, entries=entries))
        record = publish.make_record(title, results, basis, self.profile.name, scope)
        not_run_rows = [publish.get_row_id(e) for e in results.grid.entries if results.get_not_run_reason(e)]
        try:
            destination.write_output(name, record, contents, not_run_rows)
        except ResultKeptError as error:
            self._refusals[name] = str(error)
        if is_named and not contents:
            self._refusals.setdefault(name, f"{name} was not run. {' '.join(record.not_run)}")
        if destination != self._directory:
            print(f"{name} is narrowed, so it goes to {destination.path}.", file=sys.stderr)
        _display_output(name, contents, results)


def _display_output(name: str, contents: Mapping[str, bytes], results: GridResults) -> None:
    if "png" in contents:
        pixel_width = int.from_bytes(contents["png"][16:20])  # from the PNG header
        display(Image(contents["png"], width=round(0.7 * pixel_width)))
    if "md" in contents:
        display(Markdown(contents["md"].decode()))
    if not contents:  # the full messages say how to obtain what is missing
        reasons = captions.list_distinct(map(results.get_not_run_reason, results.grid.entries))
        display(Markdown(escape_markdown(f"{name} was not run. {' '.join(reasons) or results.grid.absent}")))
