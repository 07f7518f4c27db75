"""`--cell` and `agent.NAME`, in `train` and in `sweep`."""

import json

import pandas as pd
import pytest
import yaml

from autonomy_gym.agents.loading import load_model
from autonomy_gym.experiments.agent_settings import SETTINGS
from autonomy_gym.experiments.presets import build_model
from autonomy_gym.experiments.sweep import load_sweep

pytestmark = pytest.mark.filterwarnings("ignore::autonomy_gym.estimation.EstimationWarning")

SHORT = "--steps 120 --eval-freq 120 --set agent.n_envs=2"


@pytest.mark.parametrize(
    ("options", "kind"),
    [
        ("--cell attention --set agent.window=5", "WindowAttention"),
        ("--cell gru --agent recurrent-dqn", "GRU"),
        ("--cell tests.agents.own_cells:Traces", "Traces"),
    ],
)
def test_train_builds_the_cell_and_measure_reads_it(run, tmp_path, options, kind):
    printed = run(f"train {SHORT} {options} --set agent.hidden_size=12 --set hide_prob=0.3 --out a")
    assert "hidden_size=12" in printed
    policy = load_model(tmp_path / "a/model.zip").policy
    assert kind in [type(module).__name__ for module in policy.modules()]
    record = yaml.safe_load((tmp_path / "a/train.yml").read_text())
    assert record["settings"] == {"hide_prob": 0.3}
    assert record["agent_settings"]["cell"] == options.split()[1]
    logged = pd.read_csv(tmp_path / "a/autonomy.csv")["autonomy/NTIC"].iloc[-1]
    assert json.loads(run("measure a --json"))["ntic"] == pytest.approx(logged, abs=0.1)


def test_a_sweep_varies_the_agent_and_its_runs_are_trains(run, tmp_path):
    command = f"sweep --out s --seeds 1 --workers 1 {SHORT} --vary agent.cell=gru,attention"
    assert "2 finished now" in run(f"{command} --set agent.window=3 --vary hide_prob=0.3")
    last = load_sweep("s").query("timesteps == 120").set_index("agent.cell")["total"]
    run(f"train {SHORT} --cell attention --set agent.window=3 --set hide_prob=0.3 --out a")
    alone = pd.read_csv(tmp_path / "a/autonomy.csv")["autonomy/total"].iloc[-1]
    assert last["attention"] == pytest.approx(alone)
    assert last["gru"] != pytest.approx(alone)
    assert "2 before" in run(f"{command} --set agent.window=3 --vary hide_prob=0.3")
    assert "other settings" in run(f"{command} --set agent.window=4 --vary hide_prob=0.3")


@pytest.mark.parametrize("agent", SETTINGS)
def test_every_setting_reaches_the_model(agent):
    network = {"cell": "attention", "hidden_size": 6, "n_layers": 2, "window": 3, "net_arch": [5]}
    others = {"critic": "own", "forget_bias": 1, "initial_memory": "normal"}
    given = {}
    for name, check in SETTINGS[agent].items():
        for value in () if name in network | others else (0.25, 7, False):
            try:
                given.setdefault(name, check(name, value))
            except ValueError:
                continue
    chosen = network | {name: v for name, v in others.items() if name in SETTINGS[agent]}
    model = build_model("TMaze-v0", agent=agent, agent_settings=given | chosen, anneal=False)
    assert (given | chosen).keys() == SETTINGS[agent].keys()
    for name, value in given.items():
        found = getattr(model, name)
        assert (found(1) if callable(found) else getattr(found, "frequency", found)) == value
    names = ("cell", "lstm_hidden_size", "n_lstm_layers", "window", "net_arch")
    assert [model.policy_kwargs[name] for name in names] == list(network.values())
    assert getattr(model.policy, "lstm_critic", None) or model.policy.initial_memory == "normal"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train --cell mamba", "agent.cell must be one of lstm, gru, rnn, attention"),
        ("train --cell nowhere:Cell", "Cannot import the cell nowhere:Cell"),
        ("train --cell torch.nn:Flatten", "cannot serve as a cell"),
        ("train --cell gru --set agent.cell=rnn", "both --cell and --set"),
        ("train --set agent.window=8", "agent.window is not a setting of the cell lstm"),
        ("train --set agent.lr=0.1", "no setting agent.lr. It has cell, hidden_size"),
        ("train --set agent.burn_in=2", "recurrent-ppo has no setting agent.burn_in"),
        ("train --set agent.gamma=2", "agent.gamma must be a probability"),
        ("train --set agent.batch_size=1", "agent.batch_size"),
        ("train --set learning_rate=0.1", "agent.learning_rate"),
        ("sweep --out s --vary cell=gru,rnn", "agent.cell"),
        ("sweep --out s --vary agent.cell=gru,gur", "got 'gur'"),
        ("sweep --out s --vary agent.cell=gru,nowhere:Cell", "Cannot import"),
        ("sweep --out s --vary agent.hidden_size=8,0", "agent.hidden_size must be"),
        ("sweep --out s --cell gru --vary agent.window=4,8", "not a setting of the cell gru"),
        ("sweep --out s --cell gru --vary agent.cell=rnn", "both --cell and --vary"),
    ],
)
def test_mistakes_are_named_before_a_folder_is_made(run, tmp_path, line, message):
    assert message in run(line)
    assert not list(tmp_path.iterdir())
