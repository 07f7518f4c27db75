"""The agent's episodes as a machine reads them: a fifth to test on, the rest to learn from."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import FrameStackObservation
from stable_baselines3.common.vec_env import VecNormalize

from autonomy_gym._utils.types import Array, Bools, Ints
from autonomy_gym.analysis.machine.symbols import Form, Inputs, Symbols, parts_of
from autonomy_gym.analysis.machine.table import Traces
from autonomy_gym.estimation.labels import distinct, singleton_share
from autonomy_gym.rollouts.budget import Budget
from autonomy_gym.rollouts.env_state import StateReader
from autonomy_gym.rollouts.environments.batches import Batch
from autonomy_gym.rollouts.environments.frame_stacks import find_frame_stack
from autonomy_gym.rollouts.environments.layers import Env, layers
from autonomy_gym.rollouts.environments.vec_wrappers import INVERTIBLE
from autonomy_gym.rollouts.episodes import Episode
from autonomy_gym.rollouts.evaluation import Evaluation
from autonomy_gym.rollouts.frames import to_parts
from autonomy_gym.rollouts.observations import unpack
from autonomy_gym.rollouts.recording import Recording

OBSERVATION_BYTES = 250_000_000
HELD_OUT_SHARE = 0.2
# A pilot has this share of the steps, but at least so many, in so many episodes.
PILOT_SHARE, PILOT_STEPS, PILOT_LANES = 0.02, 1_000, 16
# The largest share of steps whose observation occurs only once.
MAX_SINGLETONS, MAX_SINGLETONS_IN_PILOT = 0.1, 0.95
# Observations are put in order by so many of their first numbers.
SORTED_COLUMNS = 64


@dataclass(frozen=True, eq=False)
class Steps:
    """Episodes end to end."""

    observations: Array
    """The distinct ones, packed."""
    shown: Ints
    """Which of them each step has."""
    extras: Ints
    masks: Bools
    actions: Array
    starts: Bools

    @classmethod
    def of(cls, episodes: list[Episode], extras: "Extras") -> Self:
        observations = np.concatenate([episode.observations for episode in episodes])
        firsts, shown = distinct(observations)
        numbers = np.zeros(len(shown), dtype=np.int64)
        if extras.reader:
            numbers[:] = [number for episode in episodes for number in episode.env_states]
        starts = np.zeros(len(shown), dtype=bool)
        starts[np.cumsum([0, *(episode.length for episode in episodes[:-1])])] = True
        actions = np.concatenate([episode.actions for episode in episodes])
        return cls(observations[firsts], shown, numbers, extras.masks()[numbers], actions, starts)


@dataclass(frozen=True, eq=False)
class Sample:
    inputs: Inputs
    observations: Symbols
    actions: Symbols
    traces: Traces
    """To learn from."""
    held_out: Steps
    held_out_episodes: list[Episode]
    """The first games, which a machine meets again with the same seed."""
    episodes: list[Episode]

    @classmethod
    def play(cls, evaluation: Evaluation, budget: Budget) -> Self:
        extras = Extras(evaluation)
        return cls.of(evaluation, _record(evaluation, budget, extras), extras)

    @classmethod
    def of(cls, evaluation: Evaluation, episodes: list[Episode], extras: "Extras") -> Self:
        """From episodes with all their observations, and `extras.reader` as their E."""
        games = sorted({episode.index for episode in episodes})
        if len(games) < 2:
            raise ValueError(
                "A machine is learned from some episodes and tested on others, but only one was "
                "played. Raise n_steps or n_episodes, or give the environment a time limit."
            )
        first_learned = games[max(1, int(HELD_OUT_SHARE * len(games)))]
        held_out = [episode for episode in episodes if episode.index < first_learned]
        steps = Steps.of(episodes[len(held_out) :], extras)
        _check_recurrence(steps.shown, MAX_SINGLETONS)

        is_normalized = any(isinstance(w, VecNormalize) for w in evaluation.envs.stack.wrappers)
        forms, observations, numbers = _describe(steps, extras, is_normalized)
        inputs, read = Inputs.of(forms, numbers[steps.shown], steps.masks)
        firsts, taken = distinct(steps.actions)
        order = _order(steps.actions[firsts])
        actions = Symbols.of(steps.actions[firsts[order]], evaluation.agent.action_space)
        traces = Traces(read, np.argsort(order)[taken], steps.starts, len(inputs.observations))
        tested = Steps.of(held_out, extras)
        return cls(inputs, observations, actions, traces, tested, held_out, episodes)


class Extras:
    """Numbers what a step has beside the agent's observation: the mask, and the raw observation.

    That is the one beneath normalization, transposition and frame stacks, where there are such.
    """

    def __init__(self, evaluation: Evaluation) -> None:
        batch, wrappers = evaluation.batch(), evaluation.envs.stack.wrappers
        self.stack = find_frame_stack(batch, wrappers)
        is_invertible = all(type(wrapper) in INVERTIBLE for wrapper in wrappers)
        self.has_raw = is_invertible and bool(
            self.stack or (wrappers and evaluation.shows_only_the_present)
        )
        self._has_masks = evaluation.agent.takes_masks and batch.has_attr("action_masks")
        self.space = None if wrappers and not self.has_raw else batch.observation_space
        if self.has_raw and batch.stacks_frames:
            self.space = batch.apply(_frame_space, [0])[0]
        self.reader = StateReader("", self._read) if self.has_raw or self._has_masks else None
        self._numbers: dict[bytes, int] = {}
        self._masks: list[Bools] = []
        self._raw: list[dict[Any, Array]] = []

    def masks(self) -> Bools:
        return np.array(self._masks) if self._masks else np.zeros((1, 0), dtype=bool)

    def raw(self, numbers: Ints) -> Any:
        """As a batch."""
        parts = {key: np.array([self._raw[n][key] for n in numbers]) for key in self._raw[0]}
        if isinstance(self.space, spaces.Tuple):
            return tuple(parts.values())
        return parts.get(None, parts)

    def _read(self, batch: Batch, lanes: list[int]) -> list[int]:
        masks = batch.call("action_masks", lanes) if self._has_masks else [()] * len(lanes)
        raws = batch.unstacked_observations(lanes) if self.has_raw else [()] * len(lanes)
        return list(map(self._number, masks, raws))

    def _number(self, mask: Any, raw: Any) -> int:
        mask, parts = np.array(mask, dtype=bool).ravel(), parts_of(raw)
        key = b"".join([mask.tobytes(), *(part.tobytes() for part in parts.values())])
        if key not in self._numbers:
            self._numbers[key] = len(self._numbers)
            self._masks.append(mask)
            self._raw.append({name: part.copy() for name, part in parts.items()})
        return self._numbers[key]


def _frame_space(env: Env) -> spaces.Space[Any]:
    stacks = [layer for layer in layers(env) if isinstance(layer, FrameStackObservation)]
    return stacks[-1].env.observation_space


def _record(evaluation: Evaluation, budget: Budget, extras: Extras) -> list[Episode]:
    fitting = OBSERVATION_BYTES // evaluation.agent.example.nbytes
    n_steps = min(budget.steps(evaluation.envs.time_limit), fitting)
    # Only the number of steps limits what is kept.
    recording = Recording(observation_bytes=np.iinfo(np.int64).max)
    pilot = Budget(max(PILOT_STEPS, int(PILOT_SHARE * n_steps)), min_lanes=PILOT_LANES)
    if n_steps > 5 * PILOT_STEPS:
        seen = [episode.observations for episode in evaluation.episodes(pilot, recording)]
        _check_recurrence(distinct(np.concatenate(seen))[1], MAX_SINGLETONS_IN_PILOT)
    recording = replace(recording, env_state=extras.reader)
    return evaluation.episodes(replace(budget, n_steps=n_steps), recording)


def _check_recurrence(observations: Ints, limit: float) -> None:
    if (share := singleton_share(observations)) > limit:
        raise ValueError(
            f"A machine needs observations that recur, but {share:.0%} of {len(observations):,} "
            "steps showed one that no other step did. If there are finitely many, raise n_steps. "
            "Otherwise see ag.memory_content and ag.memory_reliance, which take any observations."
        )


def _describe(steps: Steps, extras: Extras, may_drift: bool) -> tuple[list[Form], Symbols, Ints]:
    """The observations' forms, their raw values in order, and each one's place in that order."""
    read = unpack(steps.observations)
    examples = steps.extras[np.unique(steps.shown, return_index=True)[1]]
    # Equal numbers can differ as bytes.
    same = Form.of(read, np.arange(len(examples))).read(parts_of(read))
    kept = np.unique(same)
    order = kept[_order(extras.raw(examples[kept]) if extras.has_raw else _rows(read, kept))]
    numbers = np.empty_like(same)
    numbers[order] = np.arange(len(order))
    numbers = numbers[same]

    forms = [Form.of(read, numbers, may_drift=may_drift)]
    if extras.has_raw:
        met, firsts = np.unique(steps.extras, return_index=True)
        forms.append(Form.of(extras.raw(met), numbers[steps.shown[firsts]]))
    if stack := extras.stack:
        frames = {
            key: np.stack([*[rows[np.zeros_like(same)]] * (stack.size - 1), rows], axis=1)
            for key, rows in to_parts(read).items()
        }
        stacks = [stack, replace(stack, above=[])] if stack.above else [stack]
        forms[:0] = [
            Form.of(one.show(frames), numbers, is_stacked=True, may_drift=may_drift)
            for one in stacks
        ]
    values = extras.raw(examples[order]) if extras.has_raw else _rows(read, order)
    return forms, Symbols.of(values, extras.space), numbers


def _rows(batch: Any, rows: Ints) -> Any:
    parts = {key: part[rows] for key, part in parts_of(batch).items()}
    return tuple(parts.values()) if isinstance(batch, tuple) else parts.get(None, parts)


def _order(batch: Any) -> Ints:
    flat = [rows.reshape(len(rows), -1)[:, :SORTED_COLUMNS] for rows in parts_of(batch).values()]
    return np.lexsort(np.hstack(flat).T[::-1])
