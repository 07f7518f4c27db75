"""One measurement through each interface, beside SB3's plain evaluation of as many steps."""

import tempfile
import warnings
from collections.abc import Iterator

import gymnasium as gym
from sb3_contrib import RecurrentPPO
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

import autonomy_gym as ag
from autonomy_gym.callbacks import AutonomyCallback
from scripts.benchmarks.harness import Row, best_time, peak_bytes

PATTERN = "autonomy_gym/RepeatingPattern-v0"


def evaluation_time(model, env_id: str, n_steps: int) -> float:
    """Scaled from about 600 steps, in whole episodes."""
    env, lengths = Monitor(gym.make(env_id)), []

    def evaluate() -> None:
        lengths[:] = evaluate_policy(model, env, n_episodes, return_episode_rewards=True)[1]

    n_episodes = 1
    evaluate()
    n_episodes = max(1, round(600 / lengths[0]))
    return (
        min(best_time(evaluate, repeats=1, warm_up=False) / sum(lengths) for _ in range(3))
        * n_steps
    )


def callback_job(model, **options):
    """All that the callback does at a scheduled step: copying, playing, estimating and logging."""
    callback = AutonomyCallback(**options)
    model.learn(0, callback)
    return lambda: callback._try_measurement(0)


def run() -> Iterator[Row]:
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as logs:
        small, large = (
            RecurrentPPO(
                "MlpLstmPolicy",
                PATTERN,
                policy_kwargs={"lstm_hidden_size": units},
                seed=0,
                tensorboard_log=logs,
            ).learn(256)
            for units in (32, 256)
        )
        # Untrained, the first falls in 9 steps and the second balances for hundreds.
        cartpole, balancing = (PPO("MlpPolicy", "CartPole-v1", seed=seed) for seed in (1, 0))
        reactive, pendulum = PPO("MlpPolicy", PATTERN, seed=0), SAC("MlpPolicy", "Pendulum-v1")
        paper = {"n_episodes": 20, "discretizer": ag.Bins(), "agent_state": "hidden"}
        cases = [
            (
                "callback, the paper's protocol, 32 units",
                small,
                600,
                callback_job(small, behavior=False, **paper),
            ),
            (
                "callback, the paper's protocol, 256 units",
                large,
                600,
                callback_job(large, behavior=False, **paper),
            ),
            ("callback, defaults, 32 units", small, 3000, callback_job(small)),
            ("callback, defaults, 256 units", large, 3000, callback_job(large)),
            (
                "`measure`, the paper's protocol",
                small,
                600,
                lambda: ag.measure(small, PATTERN, **paper),
            ),
            ("`measure`, 3,000 steps", small, 3000, lambda: ag.measure(small, PATTERN)),
            ("`measure`, 30,000 steps", small, 30_000, lambda: ag.measure(small, PATTERN, 30_000)),
            ("`measure`, PPO on CartPole", cartpole, 3000, lambda: ag.measure(cartpole, None)),
            (
                "`measure`, the same in long episodes",
                balancing,
                3000,
                lambda: ag.measure(balancing, None),
            ),
            ("`measure`, PPO on the pattern", reactive, 3000, lambda: ag.measure(reactive, None)),
            ("callback, PPO on the pattern", reactive, 3000, callback_job(reactive)),
            ("`measure`, SAC on Pendulum", pendulum, 3000, lambda: ag.measure(pendulum, None)),
            (
                "`measure`, behavior, 3,000 steps",
                small,
                3000,
                lambda: ag.measure(small, PATTERN, agent_state="behavior"),
            ),
            (
                "`measure`, behavior, 30,000 steps",
                small,
                30_000,
                lambda: ag.measure(small, PATTERN, 30_000, agent_state="behavior"),
            ),
            (
                "`memory_reliance`, 3,000 steps",
                small,
                3000,
                lambda: ag.memory_reliance(small, PATTERN, n_steps=3000),
            ),
            (
                "`memory_reliance`, 30,000 steps",
                small,
                30_000,
                lambda: ag.memory_reliance(small, PATTERN, 30_000),
            ),
        ]
        for case, model, n_steps, job in cases:
            seconds = best_time(job, repeats=10 if n_steps == 600 else 2)
            env_id = model.get_env().get_attr("spec")[0].id
            baseline = f"`evaluate_policy`, {n_steps:,} steps"
            yield Row(
                case, seconds, baseline, evaluation_time(model, env_id, n_steps), peak_bytes(job)
            )
