"""Writing to an SB3 logger's outputs at a step of our own.

`logger.record` would wait for the algorithm's next dump and lose points, and `logger.dump` would
move the algorithm's own values to the wrong step. So values go straight to each output.
"""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

from stable_baselines3.common.logger import (
    DISABLED,
    INFO,
    CSVOutputFormat,
    HumanOutputFormat,
    KVWriter,
    Logger,
    SeqWriter,
    TensorBoardOutputFormat,
)
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary

from autonomy_gym.callbacks.results_file import csv_line

Guard = Callable[[str], AbstractContextManager[None]]


@dataclass
class _Shared:
    """What the callbacks of one run must know of each other's writing to TensorBoard."""

    layout: dict[str, Any] = field(default_factory=dict)
    latest_step: int = -1


class Outputs:
    """Each write happens inside `guard(name of the output)`, which deals with its failure."""

    def __init__(self, logger: Logger, guard: Guard) -> None:
        self._logger, self._guard = logger, guard
        self._formats = [] if logger.level == DISABLED else logger.output_formats

    def write(self, values: Mapping[str, float], step: int, headline: str) -> None:
        """Text outputs get only the headline, so as not to drown the algorithm's own tables."""
        self._say(headline)
        self._on_boards(lambda board: _add_scalars(board, values, step))
        row = {**values, "time/total_timesteps": step}

        def write_row(output: KVWriter) -> None:
            name = _csv_column if isinstance(output, CSVOutputFormat) else str
            named = {name(tag): value for tag, value in row.items()}
            output.write(named, dict.fromkeys(named, ()), step)

        self._on_each(KVWriter, write_row, but=(HumanOutputFormat, TensorBoardOutputFormat))

    def note(self, tag: str, text: str, step: int) -> None:
        self._say(text)
        # Indented, so that TensorBoard doesn't read it as Markdown.
        indented = "    " + text.replace("\n", "\n    ")
        self._on_boards(lambda board: board.add_text(tag, indented, step))

    def set_layout(self, layout: Mapping[str, Any]) -> None:
        """Add charts to the Custom Scalars tab, of which TensorBoard keeps one layout a run."""

        def add_charts(board: Any) -> None:
            _shared(board).layout.update(layout)
            board.add_custom_scalars(_shared(board).layout)

        self._on_boards(add_charts)

    def go_back(self, step: int, last_points: Mapping[str, tuple[int, float]]) -> None:
        """Make TensorBoard drop the points after `step`, given each tag's last one that holds.

        Its default loader drops a tag's later points when an earlier step is written again. The
        other loader does so at an event that marks a restart.
        """

        def rewind(board: Any) -> None:
            rewrites_step = any(at == step for at, _ in last_points.values())
            is_free = _shared(board).latest_step < step
            restart = Event(session_log=SessionLog(status=SessionLog.START))
            # The first such event of a run counts as its start.
            for _ in range(2):
                board.file_writer.add_event(
                    restart, step if rewrites_step and is_free else step + 1
                )
            for tag, (at, value) in last_points.items():
                _add_scalars(board, {tag: value}, at)

        self._on_boards(rewind)

    def _say(self, text: str) -> None:
        if self._logger.level <= INFO:
            self._on_each(SeqWriter, lambda output: output.write_sequence([text]))

    def _on_boards(self, action: Callable[[Any], None]) -> None:
        self._on_each(TensorBoardOutputFormat, lambda output: action(output.writer))

    def _on_each(
        self, kind: type, action: Callable[[Any], None], but: tuple[type, ...] = ()
    ) -> None:
        for output in self._formats:
            if isinstance(output, kind) and not isinstance(output, but):
                with self._guard(f"the logger's {type(output).__name__}"):
                    action(output)


def _shared(board: Any) -> _Shared:
    shared: _Shared = vars(board).setdefault("_autonomy_gym_shared", _Shared())
    return shared


def _add_scalars(board: Any, values: Mapping[str, float], step: int) -> None:
    # One event for all values costs a tenth of one for each.
    summary = Summary(value=[{"tag": t, "simple_value": v} for t, v in values.items()])
    board.file_writer.add_summary(summary, step)
    board.flush()
    _shared(board).latest_step = max(step, _shared(board).latest_step)


def _csv_column(tag: str) -> str:
    """SB3 writes its header unquoted, and takes it for one line when it adds columns."""
    return csv_line([tag.replace("\r", r"\r").replace("\n", r"\n")])
