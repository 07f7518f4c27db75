from pathlib import Path

import autonomy_gym as ag
from autonomy_gym.agents import RecurrentDQN
from autonomy_gym.envs.making import make_env
from tests.support import PATTERN


def test_it_says_what_the_function_says_and_destroys_no_file(run):
    env = make_env(PATTERN, hide_prob=0.9)
    model = RecurrentDQN.from_preset("fast", env, seed=0).learn(900)
    model.save("model.zip")
    assert "pass --env" in run("explain model.zip")
    assert "There is no file" in run("explain other.zip")

    line = f"explain . --env {PATTERN} --set hide_prob=0.9 --episodes 40 --out page.html"
    expected = ag.explain(model, env, n_episodes=40)
    assert expected.uses_memory
    assert run(line) == run(line) == f"{expected}\n"
    assert expected.sentences[0].text in Path("page.html").read_text(encoding="utf-8")

    Path("page.html").write_text("mine")
    assert "--overwrite" in run(line)
    assert Path("page.html").read_text() == "mine"
