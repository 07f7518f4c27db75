"""Classes of memories that respond alike to future observations.

Each memory is put back into the agent and fed the same probes: stretches of real episodes. Its
responses along them are its signature, and memories whose signatures stay within a tolerance
form a class. Long probes reach effects that show only at an episode's end; short ones start
at as many kinds of observation as they can, since many observations overwrite a memory.

Where probing every memory would cost too much, a sample of them shows which stretches of the
probes tell classes apart, and only those are fed to the rest.
"""

from dataclasses import dataclass

import numpy as np

from autonomy_gym._utils.types import Array, Floats, Ints
from autonomy_gym.estimation.labels import distinct, label_rows
from autonomy_gym.rollouts.adapters import Adapter
from autonomy_gym.rollouts.adapters.responses import distance
from autonomy_gym.rollouts.episodes import Episode
from autonomy_gym.rollouts.frozen import FrozenModel
from autonomy_gym.rollouts.replay import WHOLE_STATE, RecordedSteps, advance

TOLERANCE = 0.05
N_SHORT_PROBES, SHORT_PROBE_STEPS = 12, 3
MAX_COMPARED_CLASSES = 200
MIN_SCREENED = 32
# A limited effort covers about this many steps, and never fewer distinct memories than this.
LIMITED_STEPS, MIN_CLASSIFIED = 1_000, 400


@dataclass(frozen=True)
class Effort:
    steps: int
    """The steps of one memory to spend on choosing probes, and again on using them."""
    longest_probe: int
    may_miss: float
    classifies_all: bool


THOROUGH = Effort(steps=100_000, longest_probe=1_000, may_miss=0, classifies_all=True)
LIVE = Effort(steps=5_000, longest_probe=100, may_miss=0.01, classifies_all=False)


def classify(frozen: FrozenModel, episodes: list[Episode], effort: Effort) -> list[Array]:
    """Each episode's memories, replaced by their classes. A limited effort may stop early."""
    rng = np.random.default_rng(frozen.seed)
    steps = RecordedSteps.of(episodes)
    probes = _choose_probes(steps, effort, rng)
    recorded = [episode.memories[WHOLE_STATE] for episode in episodes]
    if not effort.classifies_all:
        n_covered = np.searchsorted(np.cumsum([e.length for e in episodes]), LIMITED_STEPS) + 1
        recorded = recorded[:n_covered]
    memories = np.concatenate(recorded)
    firsts, copy_of = distinct(memories)
    agent, different = frozen.agent.for_replay(memories[firsts])

    n_screened = max(MIN_SCREENED, effort.steps // sum(map(len, probes)))
    if len(different) > n_screened:
        sample = rng.choice(
            len(different), n_screened, replace=False, p=np.bincount(copy_of) / len(copy_of)
        )
        signatures = _signatures(agent, different[sample], steps.observations, probes)
        probes = _telling_stretches(probes, signatures, effort.may_miss)
        if probes and not effort.classifies_all:
            affordable = max(MIN_CLASSIFIED, effort.steps // sum(map(len, probes)))
            different = different[:affordable]
            copy_of = copy_of[: firsts[affordable] if affordable < len(firsts) else None]

    classes: Array = np.zeros(len(copy_of), dtype=np.int64)
    if probes:
        signatures = _signatures(agent, different, steps.observations, probes)
        classes = _group(signatures, np.bincount(copy_of))[1][copy_of]
    ends = np.cumsum([len(rows) for rows in recorded])
    return np.split(classes[:, None], ends[ends < len(classes)])


def _choose_probes(recorded: RecordedSteps, effort: Effort, rng: np.random.Generator) -> list[Ints]:
    """Each probe as the indices of its steps."""

    def stretch(start: int, most_steps: int) -> Ints:
        return start + np.arange(min(most_steps, recorded.steps_after[start] + 1))

    kinds = label_rows(recorded.observations)
    whole = int(np.argmax(recorded.steps_after))
    length = int(recorded.steps_after[whole]) + 1
    offsets = _long_probe_offsets(kinds[whole : whole + length], effort.classifies_all)
    probes = [stretch(whole + offset, effort.longest_probe) for offset in offsets]

    ahead = np.arange(SHORT_PROBE_STEPS)
    later = np.minimum(np.arange(len(recorded))[:, None] + ahead, len(recorded) - 1)
    windows = np.where(ahead <= recorded.steps_after[:, None], kinds[later], -1)
    order = rng.permutation(len(recorded))
    novelty = np.full(len(recorded), np.inf)
    start = whole + length - 1
    while len(probes) < len(offsets) + N_SHORT_PROBES and novelty[start] > 0:
        probes.append(stretch(start, SHORT_PROBE_STEPS))
        novelty = np.minimum(novelty, (windows != windows[start]) @ 0.4**ahead)
        start = order[np.argmax(novelty[order])]
    return probes


def _long_probe_offsets(kinds: Ints, thorough: bool) -> list[int]:
    """A cue sets the memory, so a long probe should start just after one, wherever that is."""
    changes = np.flatnonzero(np.diff(kinds, prepend=-1, append=-1))
    waits = np.diff(changes)
    offsets = {1, len(kinds) // 2}
    if waits.max() > SHORT_PROBE_STEPS:
        offsets.add(int(changes[np.argmax(waits)]))
    if thorough:
        offsets |= {2**power for power in range(1, (len(kinds) // 2).bit_length())}
    return sorted({min(offset, len(kinds) - 1) for offset in offsets})


def _signatures(agent: Adapter, memories: Array, observations: Array, probes: list[Ints]) -> Floats:
    """Responses by memory and step, with the probes laid end to end."""
    responses = []
    with agent.one_observation_for_all():
        for probe in probes:
            rows = memories
            row_of: Ints = np.arange(len(memories))
            for n_read, shown in enumerate(probe, start=1):
                n_rows = len(rows)
                response, rows = advance(
                    agent, rows, np.zeros(n_rows, dtype=bool), observations, np.full(n_rows, shown)
                )
                responses.append(response[row_of])
                # Memories that have become equal stay so. Look for them ever more rarely.
                if n_read.bit_count() == 1 and len(probe) > SHORT_PROBE_STEPS:
                    firsts, copy_of = distinct(rows)
                    rows, row_of = rows[firsts], copy_of[row_of]
    signatures = np.stack(responses, axis=1).astype(np.float32)
    if not np.isfinite(signatures).all():
        raise ValueError("The agent's actions are NaN or infinite. Has the network diverged?")
    return signatures


def _group(signatures: Floats, counts: Ints) -> tuple[Ints, Ints]:
    """The commonest memory leads a class of all within the tolerance, and so on with the rest."""
    labels = np.zeros(len(signatures), dtype=np.int64)
    leaders: list[int] = []
    left = np.argsort(-counts, kind="stable")
    joined = signatures.reshape(len(signatures), -1, signatures.shape[-1])
    while len(left):
        is_near = distance(joined[left], joined[left[0]]) <= TOLERANCE
        labels[left[is_near]] = len(leaders)
        leaders.append(left[0])
        left = left[~is_near]
    return np.array(leaders), labels


def _telling_stretches(probes: list[Ints], signatures: Floats, may_miss: float) -> list[Ints]:
    """Beginnings of the probes that tell the sample's classes apart in few steps.

    They may leave a share `may_miss` of the sample's pairs untold.
    """
    leaders, labels = _group(signatures, np.ones(len(signatures), dtype=int))
    shares = np.bincount(labels) / len(labels)
    largest = np.argsort(-shares, kind="stable")[:MAX_COMPARED_CLASSES]
    first, second = (largest[side] for side in np.triu_indices(len(largest), 1))
    weights, signatures = 2 * shares[first] * shares[second], signatures[leaders]

    # The number of steps after which each probe has told each pair apart.
    never = max(map(len, probes)) + 1
    needed = np.full((len(probes), len(first)), never)
    steps = [(index, length) for index, p in enumerate(probes) for length in range(1, len(p) + 1)]
    for column, (index, length) in reversed(list(enumerate(steps))):
        apart = distance(signatures[first, column], signatures[second, column]) > TOLERANCE
        needed[index, apart] = length

    lengths = np.zeros(len(probes), dtype=int)
    while weights.sum() > may_miss:
        told = np.cumsum([np.bincount(row, weights, never + 1)[:never] for row in needed], axis=1)
        extra_steps = np.maximum(np.arange(never) - lengths[:, None], 1)
        index, length = divmod(int(np.argmax(told / extra_steps)), never)
        lengths[index] = length
        is_untold = needed[index] > length
        needed, weights = needed[:, is_untold], weights[is_untold]
    # Half as long again, for memories outside the sample whose effect shows a little later.
    return [probe[: 3 * n // 2] for probe, n in zip(probes, lengths, strict=True) if n]
