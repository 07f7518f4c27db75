"""Writing to an SB3 logger's outputs at a step of our own.

`logger.record` would wait for the algorithm's next dump and lose points, and `logger.dump` would
move the algorithm's own values to the wrong step. So values go straight to each output.
"""

from collections.abc import Mapping
from typing import Any

from stable_baselines3.common.logger import (
    DISABLED,
    HumanOutputFormat,
    KVWriter,
    Logger,
    TensorBoardOutputFormat,
)
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary


class Outputs:
    def __init__(self, logger: Logger) -> None:
        self._logger = logger
        self._formats = [] if logger.level == DISABLED else logger.output_formats
        self._boards: list[Any] = [
            output.writer for output in self._formats if isinstance(output, TensorBoardOutputFormat)
        ]

    def write(self, values: Mapping[str, float], step: int, headline: str) -> None:
        """Text outputs get only the headline, so as not to drown the algorithm's own tables."""
        self._logger.info(headline)
        # One event for all values costs a tenth of one for each.
        summary = Summary(value=[{"tag": t, "simple_value": v} for t, v in values.items()])
        for board in self._boards:
            board.file_writer.add_summary(summary, step)
            board.flush()
        row = {**values, "time/total_timesteps": step}
        for output in self._formats:
            is_served = isinstance(output, HumanOutputFormat | TensorBoardOutputFormat)
            if isinstance(output, KVWriter) and not is_served:
                output.write(dict(row), dict.fromkeys(row, ()), step)

    def note(self, tag: str, text: str, step: int) -> None:
        self._logger.info(text)
        for board in self._boards:
            # Indented, so that TensorBoard doesn't read it as Markdown.
            board.add_text(tag, "    " + text.replace("\n", "\n    "), step)

    def set_layout(self, layout: Mapping[str, Any]) -> None:
        """Add charts to the Custom Scalars tab, of which TensorBoard keeps one layout a run."""
        for board in self._boards:
            merged = vars(board).setdefault("_autonomy_gym_layout", {})
            merged.update(layout)
            board.add_custom_scalars(merged)

    def discard_after(self, step: int) -> None:
        """Tell TensorBoard that training went back to this step."""
        for board in self._boards:
            # Its loader takes a run's first such event for the start, and purges at later ones.
            for _ in range(2):
                restart = Event(session_log=SessionLog(status=SessionLog.START))
                board.file_writer.add_event(restart, step + 1)
