"""The answer in words, on agents whose answer is known."""

import re

import numpy as np
import pytest
import torch
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecEnvWrapper

import autonomy_gym as ag
from autonomy_gym.envs.making import make_env
from autonomy_gym.reporting.answer import answer_from_values
from scripts.checks.explanations import BUILT, Echo, Rule
from tests.support import PARITY, PATTERN, T_MAZE, small_lstm


def said(explanation):
    return " ".join(sentence.text for sentence in explanation.sentences)


def explained(name, **options):
    return ag.explain(*BUILT[name][1](), **{"n_episodes": 100, **options})


@pytest.mark.parametrize("name", BUILT)
def test_uses_memory_is_right_and_every_sentence_has_a_rule(name):
    explanation = explained(name, n_steps=2000)
    assert explanation.uses_memory is BUILT[name][0]
    assert all(sentence.rule for sentence in explanation.sentences)
    assert re.search(r"\d\.\d\d", explanation.sentences[0].text)


def test_the_cue_keeper_in_words():
    explanation = ag.explain(ag.exact.cue_keeper(), make_env(T_MAZE, length=7))
    for part in (
        'acts on what it remembers of "cue" (1.00 bit, effect 1.00)',
        'never stores "position"',
        "up to 7 steps earlier",
        "The reward depends on the memory",
        "A machine of 2 states takes 100.0%",
    ):
        assert part in said(explanation)
    assert not explanation.not_measured
    assert explanation.performance["success"] == 1
    assert max(map(len, str(explanation).splitlines())) <= 80


def test_the_parts_are_what_each_analysis_gives_alone():
    model, options = ag.exact.parity(), {"n_episodes": 60, "seed": 3}
    explanation = ag.explain(model, PARITY, env_state="observation", **options)
    assert explanation.measures == ag.measure(model, PARITY, env_state="observation", **options)
    content = ag.memory_content(model, PARITY, **options)
    assert explanation.content.to_dataframe().equals(content.to_dataframe())
    assert explanation.reliance == ag.memory_reliance(model, PARITY, **options)
    assert explanation.machine.edges == ag.extract_machine(model, PARITY, **options).edges


def test_a_clock_is_told_from_a_memory_of_observations():
    assert "serves as a clock" in said(explained("clock, continuous"))
    assert "clock" not in said(explained("running mean"))


def test_use_is_told_from_gain():
    aimless = explained("clock, continuous", n_episodes=200)
    assert aimless.uses_memory
    assert "No gain from the memory shows" in said(aimless)
    contrary = Rule(lambda memory, shown: -memory, lambda memory, shown: shown[:, :1])
    assert "The memory does harm" in said(ag.explain(contrary, Echo(), n_episodes=50))


def test_what_does_not_apply_is_said():
    explanation = explained("recall, continuous")
    assert explanation.machine is None
    assert "No machine was extracted. A machine needs discrete actions" in said(explanation)

    few = ag.explain(ag.exact.parity(), PARITY, n_episodes=5)
    assert few.uses_memory
    assert few.content is None
    assert "Raise n_steps and n_episodes" in few.not_measured["content"]

    cut = ag.explain(ag.exact.cue_keeper(), make_env(T_MAZE, length=90), n_steps=400)
    assert "Most episodes were cut" in said(cut)


class Smoothing(VecEnvWrapper):
    def reset(self):
        self.mean = self.venv.reset()
        return self.mean

    def step_wait(self):
        shown, *rest = self.venv.step_wait()
        self.mean = (self.mean + shown) / 2
        return self.mean, *rest


def test_a_memory_out_of_reach_is_not_called_unused():
    env = Smoothing(make_vec_env(Echo, 4))
    explanation = ag.explain(Rule(lambda memory, shown: shown[:, :1]), env, n_episodes=8)
    assert explanation.uses_memory is None
    assert "may lie in a wrapper" in said(explanation)


@pytest.mark.parametrize(
    "options",
    [{"env_state": "nothing"}, {"agent_state": "nothing"}, {"variables": {}}, {"n_steps": 0}],
)
def test_a_wrong_option_is_an_error_and_no_sentence(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        ag.explain(ag.exact.parity(), PARITY, **options)


def test_it_repeats_and_leaves_the_generators_alone():
    model = small_lstm(PATTERN)
    before = torch.get_rng_state(), np.random.get_state()[1].copy()  # noqa: NPY002
    first, second = (ag.explain(model, n_episodes=20, deterministic=False) for _ in range(2))
    assert str(first) == str(second)
    assert torch.equal(before[0], torch.get_rng_state())
    assert (before[1] == np.random.get_state()[1]).all()  # noqa: NPY002


def test_the_page_is_whole_and_names_stay_text(tmp_path):
    name = "<script>$x^</script>"
    variables = {name: lambda env: env.get_variables()["cue"]}
    explanation = ag.explain(ag.exact.cue_keeper(), T_MAZE, variables, n_episodes=100)
    page = explanation.to_html(tmp_path / "page.html")
    assert page == (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "&lt;script&gt;$x^" in page
    assert not re.search("<script|https?:", page)
    assert page.count("<img") == explanation._repr_html_().count("<img") == 4


@pytest.mark.parametrize(
    ("values", "uses_memory"),
    [
        ({"reliance/peak_action_shift": 0.5, "reliance/action_shift": 0.01}, True),
        ({"reliance/peak_action_shift": 0.01}, False),
        ({"diagnostics/has_memory": 0}, False),
        # Few long episodes show no peak, though the one step that decides has moved.
        ({"reliance/peak_action_shift": 0.001, "reliance/largest_action_shift": 1}, None),
        # A mean alone, as in a log of version 0.1.0, can show use but never rule it out.
        ({"reliance/action_shift": 0.3}, True),
        ({"reliance/action_shift": 0.01}, None),
        ({"reliance/peak_action_shift": float("nan")}, None),
    ],
)
def test_a_logged_measurement_in_words(values, uses_memory):
    assert answer_from_values(values).uses_memory is uses_memory
