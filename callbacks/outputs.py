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

from autonomy_gym.callbacks import summaries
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

    @property
    def has_board(self) -> bool:
        return any(isinstance(output, TensorBoardOutputFormat) for output in self._formats)

    def write(
        self, values: Mapping[str, float], step: int, headline: str, described: Mapping[str, str]
    ) -> None:
        """Text outputs get only the headline, and TensorBoard only the `described` values."""
        self.say(headline)
        self._on_boards(lambda board: _add(board, summaries.scalars(values, described), step))
        row = {**values, "time/total_timesteps": step}

        def write_row(output: KVWriter) -> None:
            name = _csv_column if isinstance(output, CSVOutputFormat) else str
            named = {name(tag): value for tag, value in row.items()}
            output.write(named, dict.fromkeys(named, ()), step)

        self._on_each(KVWriter, write_row, but=(HumanOutputFormat, TensorBoardOutputFormat))

    def show(self, summary: Any, step: int) -> None:
        self._on_boards(lambda board: _add(board, summary, step))

    def set_layout(self, layout: Mapping[str, Any]) -> None:
        """Add charts to the Custom Scalars tab, of which TensorBoard keeps one layout a run."""

        def add_charts(board: Any) -> None:
            _shared(board).layout.update(layout)
            board.add_custom_scalars(_shared(board).layout)

        self._on_boards(add_charts)

    def go_back(
        self, step: int, last_points: Mapping[str, tuple[int, float]], described: Mapping[str, str]
    ) -> None:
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
                _add(board, summaries.scalars({tag: value}, {tag: described[tag]}), at)

        self._on_boards(rewind)

    def say(self, text: str) -> None:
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


def _add(board: Any, summary: Any, step: int) -> None:
    board.file_writer.add_summary(summary, step)
    board.flush()
    if any(value.HasField("simple_value") for value in summary.value):
        _shared(board).latest_step = max(step, _shared(board).latest_step)


def _csv_column(tag: str) -> str:
    """SB3 writes its header unquoted, and takes it for one line when it adds columns."""
    return csv_line([tag.replace("\r", r"\r").replace("\n", r"\n")])
