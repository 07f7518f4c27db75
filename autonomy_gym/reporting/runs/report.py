"""The page of `autonomy-gym report`."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext

from matplotlib.figure import Figure

from autonomy_gym.information.measures import ATOMS
from autonomy_gym.reporting.answer import counted
from autonomy_gym.reporting.page import Page
from autonomy_gym.reporting.runs import tables
from autonomy_gym.reporting.runs.answers import GroupAnswer, verdict_text, verdicts_by_run
from autonomy_gym.reporting.runs.figures import (
    DOTS,
    MAX_OVERLAID,
    curves_figure,
    finals_figure,
    has_curve,
    main_columns,
    stacked_atoms_figures,
    title_of,
    varied_number,
)
from autonomy_gym.reporting.runs.groups import Group, count_runs
from autonomy_gym.reporting.runs.overview import check_drawable, in_sheets, overview_figure

TITLE = "Autonomy report"
MAX_UNFOLDED_GROUPS, MAX_UNFOLDED_ROWS = 2, 12
MAX_DOT_ROWS = 25

CAPTIONS = {
    "a_m": "What memory adds to the environment in telling the next memory.",
    "a_star": "What memory alone tells of the next memory.",
    "ntic": "Closure: how far memory already holds what the environment would tell.",
    "return": "The mean over whole episodes.",
    "success": "The share of correct steps, or of successful episodes.",
    "peak_action_shift": "How far another episode's memory moves the actions, at the step where it "
    "matters most.",
    "action_shift": "How far another episode's memory moves the actions, on average.",
    "return_drop": "The return that is lost with another episode's memory.",
}
GROUPING = (
    "Runs are averaged only within a group. They are one group if they were measured in the same "
    "way, have the same recorded task and agent settings, and differ in their seed. Each sweep "
    "keeps its groups to itself. A log that lacks some of its task's arguments stands "
    "alone, unless the command's group option has named it as a seed of one experiment."
)
ATOMS_NOTE = (
    "What is known of the next memory is told by the memory alone (unique_agent), by memory and "
    "environment only together (synergy), by either one (shared), or by the environment alone "
    "(unique_env)."
)
BANDS = (
    "A line is the mean of a group's seeds. From five seeds on, its band is the 95% t interval of "
    "that mean. With two to four it spans the seeds, and with one it is the run's own 95% "
    "interval. Runs are interpolated between their measurements, and a line is thin where only "
    "some of them have values."
)


def report_page(groups: Sequence[Group], notes: Sequence[str] = ()) -> Page:
    """`notes` tell what was left out in reading the runs."""
    check_drawable(groups)
    page = Page(TITLE)
    page.paragraph(_subject(groups))
    _add_answer(page, groups, notes)
    _add_curves(page, groups)
    _add_final_values(page, groups)
    _add_flags(page, groups, notes)
    _add_settings(page, groups)
    return page


def _subject(groups: Sequence[Group]) -> str:
    runs = counted(count_runs(run for group in groups for run in group.runs), "run")
    shared, *others = {(g.description.get("agent"), g.description.get("env_id")) for g in groups}
    task = " of {} on {}".format(*shared) if all(shared) and not others else ""
    return f"{runs}{task} in {counted(len(groups), 'group')}."


def _add_answer(page: Page, groups: Sequence[Group], notes: Sequence[str]) -> None:
    page.heading("Answer")
    answers = [answer for answer in map(GroupAnswer.of, groups) if answer.answers]
    if not answers:
        page.paragraph("These runs have no autonomy measures, which the answer would rest on.")
    elif len(groups) == 1:
        page.verdict(verdict_text(answers[0].verdicts, "seeds"))
        _add_sentences(page, answers[0])
    else:
        page.verdict(verdict_text(verdicts_by_run(answers), "runs"))
        is_long = len(answers) > MAX_UNFOLDED_ROWS
        with page.folded("The answer for each group") if is_long else nullcontext():
            for answer in answers:
                summary = f"{answer.group.name} — {verdict_text(answer.verdicts, 'seeds')}"
                with page.folded(summary, is_open=len(answers) <= MAX_UNFOLDED_GROUPS):
                    _add_sentences(page, answer)
    if cautions := list(_cautions(groups, notes)):
        page.paragraph(f"See the flags below: {'; '.join(cautions)}.")


def _add_sentences(page: Page, answer: GroupAnswer) -> None:
    run, why = answer.typical()
    page.note(why)
    page.sentences((sentence.text, sentence.rule) for sentence in answer.answers[run].sentences)


def _cautions(groups: Sequence[Group], notes: Sequence[str]) -> Iterator[str]:
    runs = [(run, group) for group in groups for run in group.runs]
    if n_flagged := count_runs(run for run, _ in runs if tables.is_flagged(run)):
        yield f"the last estimate of {counted(n_flagged, 'run')} is flagged"
    if n_early := count_runs(run for run, group in runs if tables.stopped_early(run, group)):
        yield f"{counted(n_early, 'run')} stopped early"
    if notes:
        yield "some of what was given is unfinished or left out"


def _add_curves(page: Page, groups: Sequence[Group]) -> None:
    groups = [group for group in groups if has_curve(group)]
    columns = main_columns(groups)
    atoms = [atom for atom in ATOMS if any(atom in group.columns for group in groups)]
    if not columns + atoms:
        return
    page.heading("Over training" if any(g.axis != "row" for g in groups) else "Row by row")
    page.note(BANDS)
    page.figures(_curve_figures(groups, columns))
    if not atoms:
        return
    page.heading("The four atoms", level=3)
    page.note(ATOMS_NOTE)
    if len(groups) > MAX_OVERLAID:
        page.figures(_curve_figures(groups, atoms))
        return
    whole = [group for group in groups if set(ATOMS) <= set(group.columns)]
    stacked = stacked_atoms_figures(whole)
    page.figures({f"Atoms of {group.name}.": figure for group, figure in stacked.items()})
    with page.folded("Each atom with its band", is_open=not whole):
        page.figures(_curve_figures(groups, atoms))


def _curve_figures(groups: Sequence[Group], columns: Sequence[str]) -> dict[str, Figure]:
    """By their captions."""
    if len(groups) <= MAX_OVERLAID:
        return {_caption(column, groups): curves_figure(groups, [column]) for column in columns}
    sheets = in_sheets(groups) if columns else []
    scale = "The charts of a column share the vertical scale above it."
    return {
        f"Sheet {number}. {scale}" if len(sheets) > 1 else scale: overview_figure(sheet, columns)
        for number, sheet in enumerate(sheets, 1)
    }


def _add_final_values(page: Page, groups: Sequence[Group]) -> None:
    columns = main_columns(groups)
    page.heading("Final values")
    page.note("The mean of each seed's last measurement, ± the margin of its 95% t interval.")
    page.table(tables.final_table(groups, columns))
    is_comparison = len(groups) > 1 and columns
    if is_comparison and varied_number(groups):
        page.note(DOTS)
        page.figures({f"Final {title_of(c, groups)}.": finals_figure(groups, [c]) for c in columns})
    elif is_comparison and len(groups) <= MAX_DOT_ROWS:
        page.note(DOTS)
        page.figures({"Final values.": finals_figure(groups, columns)})
    with page.folded("Each run, with its own 95% intervals"):
        page.table(tables.run_table(groups, columns))
    present = dict.fromkeys(column for group in groups for column in group.columns)
    bounds = {f"{column}_{end}" for column in present for end in ("low", "high")}
    if others := [column for column in present if column not in {*columns, *bounds}]:
        with page.folded("Every other value"):
            page.table(tables.final_table(groups, others))


def _add_flags(page: Page, groups: Sequence[Group], notes: Sequence[str]) -> None:
    page.heading("Flags")
    flags = tables.flag_table(groups)
    if notes:
        page.sentences((note, "") for note in notes)
    if len(flags):
        page.note(
            "Undersampled: there were too few samples for this many symbols. Under-resolved: finer "
            "symbols would give other values. Flagged values are part of every mean on this page."
        )
        with page.folded("The runs with flags", is_open=len(flags) <= MAX_UNFOLDED_ROWS):
            page.table(flags)
    else:
        page.paragraph("No measurement carries a flag, and no run is known to have stopped early.")


def _add_settings(page: Page, groups: Sequence[Group]) -> None:
    page.heading("Settings")
    page.paragraph(GROUPING)
    shared, own = tables.settings_tables(groups)
    if len(own):
        page.heading("Where the groups differ", level=3)
        page.table(own)
    if len(own) and len(shared):
        page.heading("What all share", level=3)
    if len(shared):
        page.table(shared)
    with page.folded("Files, seeds and software"):
        page.table(tables.source_table(groups))


def _caption(column: str, groups: Sequence[Group]) -> str:
    return f"{title_of(column, groups)}. {CAPTIONS.get(column, '')}".strip()
