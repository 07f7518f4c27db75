"""The grid study's figures, table and TensorBoard runs."""

import time
from collections.abc import Iterable
from itertools import product
from pathlib import Path
from typing import NamedTuple, TypeAlias

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from autonomy_gym._utils.files import atomic_write
from autonomy_gym.exact.grid import GREEDY_RULES, grid_measures, grid_tables
from autonomy_gym.information.measures import ATOMS, FIELDS, Measures, label, tag
from autonomy_gym.reporting.plotting import COLORS, panels, save_figure

STARTS, PIDS = ("fixed", "uniform"), ("broja", "sx")
# The number in Ingel et al. (2022), by start and decomposition.
FIGURES = {("fixed", "broja"): "5", ("uniform", "broja"): "6"}
FIGURES |= {("fixed", "sx"): "A1", ("uniform", "sx"): "A2"}
RULE_NAMES = {"neighbor_value": "published rule", "action_value": "optimal rule"}
TABLE_FILE = "grid.csv"
FILES = (TABLE_FILE, *(f"figure-{number}.png" for number in FIGURES.values()))


class Case(NamedTuple):
    vanish_prob: float
    greedy: str
    start: str
    pid: str

    @property
    def run_name(self) -> str:
        return f"grid_{self.vanish_prob}_{self.greedy}_{self.start}_{self.pid}"


Studies: TypeAlias = dict[Case, list[Measures]]


def run_studies(vanish_probs: Iterable[float], size: int, discount: float) -> Studies:
    """Every case that the four figures show."""
    studies = {}
    for vanish_prob, greedy, start in product(vanish_probs, GREEDY_RULES, STARTS):
        tables = list(grid_tables(vanish_prob, start, greedy, size, discount))
        for pid in PIDS:
            studies[Case(vanish_prob, greedy, start, pid)] = [grid_measures(t, pid) for t in tables]
    return studies


def save_report(studies: Studies, folder: Path) -> None:
    """Write `FILES`: every value as CSV, and the four figures."""
    lines = [",".join((*Case._fields, "iteration", *FIELDS))]
    for case, study in studies.items():
        for iteration, measures in enumerate(study):
            lines.append(",".join(map(str, (*case, iteration, *measures.values().values()))))
    with atomic_write(folder / TABLE_FILE) as file:
        file.write("".join(f"{line}\n" for line in lines).encode())
    for (start, pid), name in zip(FIGURES, FILES[1:], strict=True):
        save_figure(draw_figure(studies, start, pid), folder / name)


def draw_figure(studies: Studies, start: str, pid: str) -> Figure:
    """A row for each vanishing probability, with the published rule beside the optimal one."""
    shown = {c: study for c, study in studies.items() if (c.start, c.pid) == (start, pid)}
    n_rules = len(GREEDY_RULES)
    figure, axes = panels(len(shown) // n_rules, n_rules, width=4.4, height=2.9, sharey=True)
    for panel, (case, study) in zip(axes, shown.items(), strict=True):
        for field in ("a_star", "a_m", "ntic", "unique_agent", "shared", "synergy"):
            # An atom often coincides with a measure, so it is drawn thin and on top.
            width, style = (1.5, "--") if field in ATOMS else (2.6, "-")
            values = [getattr(measures, field) for measures in study]
            panel.plot(values, style, color=COLORS[field], linewidth=width, label=label(field))
        panel.set_title(f"vanish_prob {case.vanish_prob}, {RULE_NAMES[case.greedy]}", fontsize=10)
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    for panel in axes[::n_rules]:
        panel.set_ylabel("bits")
    for panel in axes[-n_rules:]:
        panel.set_xlabel("iteration")
    method = "BROJA" if pid == "broja" else "SxPID"
    figure.suptitle(f"After Figure {FIGURES[start, pid]} of Ingel et al.: {start} start, {method}")
    handles, labels = axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=len(labels), frameon=False)
    return figure


def event_files(run: Path) -> list[Path]:
    return sorted(run.glob("events.out.tfevents.*"))


def write_tensorboard(study: list[Measures], run: Path) -> None:
    """Make `run` hold this study alone, under the callback's tags, with iterations as steps."""
    # TensorBoard's own writer, since that of SB3 would load torch.
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.compat.proto.summary_pb2 import Summary
    from tensorboard.summary.writer.record_writer import RecordWriter

    now = time.time()
    events = [Event(wall_time=now, file_version="brain.Event:2")]
    for step, measures in enumerate(study):
        values = [Summary.Value(tag=tag(f), simple_value=v) for f, v in measures.values().items()]
        events.append(Event(wall_time=now, step=step, summary=Summary(value=values)))
    path = run / f"events.out.tfevents.{int(now)}.grid"
    with atomic_write(path) as file:
        writer = RecordWriter(file)
        for event in events:
            writer.write(event.SerializeToString())
    for earlier in set(event_files(run)) - {path}:
        earlier.unlink()
