import sys

import pytest

from autonomy_gym.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run a command line in an empty folder, and give its output or else its error message.

    `run.said` is what the latest one wrote to standard error.
    """
    monkeypatch.chdir(tmp_path)

    def run(line):
        monkeypatch.setattr(sys, "argv", ["autonomy-gym", *line.split()])
        capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main()
        printed, run.said = capsys.readouterr()
        return f"{stopped.value.code} {run.said}" if stopped.value.code else printed

    return run
