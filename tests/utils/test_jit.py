"""Compilation, tried in fresh processes on a small package of two files."""

import os
import subprocess
import sys

import pytest

CALLER = """
from autonomy_gym._utils.jit import kernel
from toy import callee
from toy.callee import OFFSET

@kernel
def outer(x):
    return callee.double(x) + OFFSET
"""
CALLEE = """
from autonomy_gym._utils.jit import inner

OFFSET = 0

@inner
def double(x):
    return 2 * x
"""
SCRIPT = "import gc; from toy.caller import outer; print(outer(5)); assert gc.isenabled()"
NOTICE = "is compiling"


class Installation:
    def __init__(self, root):
        self.root, self.package, self.home = root, root / "toy", root / "home"
        self.package.mkdir()
        (self.package / "__init__.py").touch()
        (self.package / "caller.py").write_text(CALLER)
        (self.package / "callee.py").write_text(CALLEE)

    def start(self):
        env = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
        env |= {"HOME": str(self.home), "XDG_CACHE_HOME": str(self.home / "cache")}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(
            [sys.executable, "-B", "-c", SCRIPT], cwd=self.root, env=env, **pipes
        )

    def run(self, process=None):
        """The result, and how often the process said that it was compiling."""
        process = process or self.start()
        out, self.stderr = process.communicate(timeout=200)
        assert process.returncode == 0, self.stderr
        return int(out), self.stderr.count(NOTICE)

    def make_read_only(self):
        # A file in the folder's place stops root as well, which permissions do not.
        (self.package / "__pycache__").touch()


@pytest.fixture
def toy(tmp_path):
    return Installation(tmp_path)


def test_workers_that_start_together_compile_once(toy):
    workers = [toy.start() for _ in range(3)]
    assert sorted(toy.run(worker) for worker in workers) == [(10, 0), (10, 0), (10, 1)]


def test_a_change_in_another_file_is_noticed(toy):
    assert toy.run() == (10, 1)
    (toy.package / "callee.py").write_text(CALLEE.replace("2 * x", "3 * x"))
    assert toy.run() == (15, 1)


def test_a_read_only_package_is_cached_in_the_users_folder(toy):
    toy.make_read_only()
    assert [toy.run(), toy.run()] == [(10, 1), (10, 0)]


def test_it_runs_with_nowhere_to_write(toy):
    toy.make_read_only()
    toy.home.touch()
    assert toy.run() == (10, 1)
    assert "NUMBA_CACHE_DIR" in toy.stderr


def test_a_damaged_cache_is_rebuilt(toy):
    toy.run()
    files = list(toy.package.glob("__pycache__/*.nb?"))
    assert files
    for file in files:
        file.write_bytes(file.read_bytes()[:20])
    assert [toy.run(), toy.run()] == [(10, 1), (10, 0)]
