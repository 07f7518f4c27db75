"""From recorded episodes to each variable's curves and verdict."""

from dataclasses import dataclass, field

import numpy as np
from scipy.special import chdtrc

from autonomy_gym._utils.types import Array, Bools, Floats, Ints
from autonomy_gym.analysis.content.decoding import Bounded, stored_bits, strength
from autonomy_gym.analysis.content.effects import Peak, Swaps, beyond_chance, contrasts
from autonomy_gym.analysis.content.variables import Values, Variable
from autonomy_gym.analysis.following import donors_at_any_step, pair_by_step
from autonomy_gym.estimation.labels import combine, count, label_rows
from autonomy_gym.rollouts.episodes import Episode
from autonomy_gym.rollouts.frozen import FrozenModel
from autonomy_gym.rollouts.replay import RecordedSteps

# Steps that fewer episodes reach are left out.
MIN_EPISODES = 20
# A variable is stored from this many bits, and held while it has this share of its most.
STORED, HELD = 0.03, 0.1
FALSE_ALARM_RATE, N_SHUFFLES = 0.001, 199
PAIRS_PER_STEP, SOUGHT_PAIRS, POOLED_SAMPLES = 200, 50, 1000
# The kinds of donor: a random one from the same step, or from any. Kind n is the nearest in the
# n-th variable.
SAME_STEP, ANY_STEP = -1, -2
# In standard errors: an effect for which there is no shuffle, as the donors were sought.
SIGNIFICANT = 4.5
# A variable that changes in more of the episodes than this is replaced, and not lost.
MAX_CHANGED = 0.2


@dataclass(eq=False)
class Finding:
    stored: list[Bounded] = field(default_factory=list)
    strength: list[Bounded] = field(default_factory=list)
    used: list[Bounded] = field(default_factory=list)
    entropy: list[float] = field(default_factory=list)
    """Infinite where the variable is continuous."""
    verdict: str = "never stored"
    lost_at: int | None = None
    bits_across_steps: float | None = None


@dataclass(frozen=True, eq=False)
class Memories:
    """The memory brought to every recorded step."""

    points: Floats
    labels: Ints | None
    """If the memories are exact states."""
    is_known: Bools
    blur: float

    def at(self, steps: Ints) -> tuple[Floats, Ints | None]:
        if not self.is_known[steps].all():
            return self.points[steps, :0], None
        # In single precision, the mean of a large common part would drown a faint difference.
        points = self.points[steps] - self.points[steps[0]]
        labels = None if self.labels is None else label_rows(self.labels[steps])
        return points - points.mean(axis=0), labels


class Inquiry:
    """Use it inside `frozen.frozen()`. A step's index counts through all episodes in turn."""

    def __init__(self, frozen: FrozenModel, episodes: list[Episode], memories: Memories) -> None:
        self._frozen, self._episodes, self._memories = frozen, episodes, memories
        self._rng = np.random.default_rng(frozen.seed)
        lengths = np.array([episode.length for episode in episodes])
        if len(lengths) < MIN_EPISODES:
            raise ValueError(
                f"memory_content compares episodes, and needs {MIN_EPISODES} where only "
                f"{len(lengths)} were played. Raise n_steps and n_episodes, or end the episodes "
                "sooner with Gymnasium's TimeLimit."
            )
        self._firsts = np.cumsum(lengths) - lengths
        self._episode_of = np.repeat(np.arange(len(lengths)), lengths)
        n_steps = np.sort(lengths)[-MIN_EPISODES]
        self.by_step = [self._firsts[lengths > step] + step for step in range(n_steps)]
        self._recorded = RecordedSteps.of(episodes)
        observed = np.array([len(episode.observations) for episode in episodes])
        self._index_of_recorded = np.repeat(self._firsts, observed) + self._recorded.step
        self._shuffles = self._rng.random((N_SHUFFLES, len(episodes)), np.float32)

    def findings(self, variables: dict[str, Variable]) -> dict[str, Finding]:
        values = {name: [*map(variable.at, self.by_step)] for name, variable in variables.items()}
        found = {name: Finding() for name in variables}
        for step, steps in enumerate(self.by_step):
            self._decode(steps, {found[name]: values[name][step] for name in variables})
        swaps = self._swap(list(values.values()))
        for kind, (name, finding) in enumerate(found.items()):
            variable = variables[name]
            if not any(finding.entropy):
                self._judge_by_step_alone(finding, variable, swaps)
                continue
            if (swaps.kinds == kind).any():
                finding.used, is_used = self._use_by_contrast(variable, swaps, kind, SAME_STEP)
            else:
                finding.used, is_used = self._use_by_shuffles(values[name], swaps)
            self._judge(finding, variable, values[name], is_used)
        return found

    def _decode(self, steps: Ints, values: dict[Finding, Values]) -> None:
        points, labels = self._memories.at(steps)
        varying = {finding: one for finding, one in values.items() if one.classes.any()}
        blur, bits = self._memories.blur, []
        if varying:
            bits = stored_bits(points, labels, list(varying.values()), blur, self._rng)
        stored = dict(zip(varying, bits, strict=True))
        for finding, one in values.items():
            finding.stored.append(stored.get(finding, Bounded()))
            finding.strength.append(
                strength(points, one.classes) if finding in stored else Bounded()
            )
            finding.entropy.append(np.inf if one.is_continuous else one.entropy)

    def _judge(
        self, finding: Finding, variable: Variable, values: list[Values], is_used: Bools
    ) -> None:
        bits = np.array([stored.value for stored in finding.stored])
        scale = np.minimum(finding.entropy, 1)
        # By Markov's inequality, chance gives a decoder so large a gain this rarely at any step.
        chance = np.log2(len(bits) / FALSE_ALARM_RATE) / np.array([*map(len, self.by_step)])
        is_held = is_used | (bits > np.maximum(max(STORED, HELD * min(bits.max(), 1)), chance))
        if not is_held.any():
            return
        finding.verdict = "used" if is_used.any() else "unused"
        step = int(np.flatnonzero(is_held)[-1]) + 1
        # Where few episodes are left, or the variable no longer varies, a loss cannot be seen.
        can_tell = chance[step:] < 0.75 * np.minimum(scale[step:], bits.max())
        has_fallen = can_tell[:1].any() and bits[step:].mean() < bits.max() / 2
        if has_fallen and self._persists(variable, step):
            finding.lost_at = step
            if not is_used.any() or self._return_depends_on(values[step], step):
                finding.verdict = "lost"

    def _use_by_shuffles(self, values: list[Values], swaps: Swaps) -> tuple[list[Bounded], Bools]:
        """The effects by step, and which of them no shuffle of the episodes' values reaches."""
        peaks, chance = [], 0.0
        for step, (steps, one) in enumerate(zip(self.by_step, values, strict=True)):
            pairs, lags, effects = swaps.at(step)
            if not (len(lags) and one.classes.any()):
                peaks.append(Peak())
                continue
            is_random = swaps.kinds[pairs] == SAME_STEP
            effects, sides = effects[is_random], (swaps.receivers[pairs], swaps.donors[pairs])
            receivers, donors = (
                steps.searchsorted(self._index_of_recorded[s[is_random]]) for s in sides
            )
            # One order of the episodes serves all steps, as a variable may be the same at all.
            involved, places = np.unique([receivers, donors], return_inverse=True)
            orders = self._shuffles[:, self._episode_of[steps[involved]]].argsort(axis=1)
            classes = np.vstack([one.classes[involved], one.classes[involved][orders]])
            is_other = np.not_equal(*classes[:, places.reshape(2, -1)].swapaxes(0, 1))
            chance = max(chance, contrasts(effects, is_other[1:]).max())
            peaks.append(Peak.of(lags, effects, is_other[0]))
        return beyond_chance(peaks, chance, swaps)

    def _use_by_contrast(
        self, variable: Variable, swaps: Swaps, alike: int, random: int
    ) -> tuple[list[Bounded], Bools]:
        """Donors of the kind `random` with another value, against those of the kind `alike`."""
        labels, peaks = variable.labels[self._index_of_recorded], []
        is_other = (swaps.kinds == random) & (labels[swaps.receivers] != labels[swaps.donors])
        is_compared = is_other | (swaps.kinds == alike)
        for step in range(len(self.by_step)):
            pairs, lags, effects = swaps.at(step)
            compared = is_compared[pairs]
            peaks.append(Peak.of(lags, effects[compared], is_other[pairs][compared]))
        return beyond_chance(peaks, SIGNIFICANT, swaps)

    def _judge_by_step_alone(self, finding: Finding, variable: Variable, swaps: Swaps) -> None:
        """All episodes agree at every step, as on a clock. So compare steps in their place."""
        finding.used = [Bounded()] * len(self.by_step)
        later = np.concatenate([self.by_step[0][:0], *self.by_step[1:]])
        if not len(later) or not np.ptp(variable.labels[later]):
            return
        steps = self._rng.permutation(later)[:POOLED_SAMPLES]
        [bits] = stored_bits(
            *self._memories.at(steps), [variable.at(steps)], self._memories.blur, self._rng
        )
        finding.bits_across_steps = bits.value

        finding.used, is_used = self._use_by_contrast(variable, swaps, SAME_STEP, ANY_STEP)
        if is_used.any() or bits.low > HELD:
            finding.verdict = "used" if is_used.any() else "unused"

    def _swap(self, variables: list[list[Values]]) -> Swaps:
        """One run of swaps for all variables, which each give their values by step."""
        recorded, rng = self._recorded, self._rng
        receivers, donors = pair_by_step(recorded, rng)
        steps = recorded.step[receivers]
        rank = np.arange(len(steps)) - steps.searchsorted(steps)
        is_kept = (steps < len(self.by_step)) & self._frozen.agent.is_recurrent
        few, many = (is_kept & (rank < most) for most in (SOUGHT_PAIRS, PAIRS_PER_STEP))
        pairs = [(receivers[many], donors[many], SAME_STEP)]
        if not all(any(one.classes.any() for one in values) for values in variables):
            others = donors_at_any_step(recorded, receivers[few], rng)
            # An episode's first memory is no clock, but differs from all others.
            is_later = (steps[few] > 0) & (recorded.step[others] > 0)
            pairs.append((receivers[few][is_later], others[is_later], ANY_STEP))
        rich = [
            n for n, values in enumerate(variables) if np.mean([v.is_rich for v in values]) > 0.5
        ]
        n_sought = max(PAIRS_PER_STEP // max(len(rich), 1), SOUGHT_PAIRS)
        for step in np.unique(steps[few]) if rich else ():
            present = receivers[slice(*steps.searchsorted([step, step + 1]))]
            places = self.by_step[step].searchsorted(self._index_of_recorded[present])
            for kind in rich:
                nearest = variables[kind][step].nearest(places[:n_sought], places, rng)
                pairs.append((present[:n_sought], present[places.searchsorted(nearest)], kind))
        return Swaps.of(self._frozen, recorded, pairs)

    def _persists(self, variable: Variable, step: int) -> bool:
        steps = self.by_step[step]
        now, before = np.split(variable.at(np.concatenate([steps, steps - 1])).classes, 2)
        return bool(np.mean(now != before) < MAX_CHANGED)

    def _return_depends_on(self, values: Values, step: int) -> bool:
        """Given the last action. It does if the agent could have done better with the variable."""
        episodes = [self._episodes[index] for index in self._episode_of[self.by_step[step]]]
        returns = np.array([episode.total_reward for episode in episodes])
        last: Array = np.array([episode.actions[-1] for episode in episodes])
        actions = label_rows(last) if last.dtype.kind != "f" else 0 * values.classes
        both = combine(actions, values.classes)
        without, given = (_unexplained(returns, groups) for groups in (actions, both))
        gain = len(returns) * np.log((without + 1e-9) / (given + 1e-9))
        return bool(chdtrc(max(count(both) - count(actions), 1), gain) < FALSE_ALARM_RATE)


def _unexplained(returns: Floats, groups: Ints) -> float:
    means = np.bincount(groups, returns) / np.bincount(groups)
    return float(np.var(returns - means[groups]))
