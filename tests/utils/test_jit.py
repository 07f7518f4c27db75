"""Compilation, tried in fresh processes on a small package."""

import os
import subprocess
import sys

import pytest

CALLER = """
from autonomy_gym._utils.jit import kernel
from toy import callee
from toy.constants import OFFSET

@kernel
def outer(x):
    return callee.double(x) + OFFSET
"""
CALLEE = """
from autonomy_gym._utils.jit import inner
from .constants import FACTOR

@inner
def double(x):
    return FACTOR * x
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
        (self.package / "constants.py").write_text("FACTOR, OFFSET = 2, 0")

    def start(self, before="pass"):
        env = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
        env |= {"HOME": str(self.home), "XDG_CACHE_HOME": str(self.home / "cache")}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(
            [sys.executable, "-B", "-c", f"{before}; {SCRIPT}"], cwd=self.root, env=env, **pipes
        )

    def run(self, process=None):
        """The result, and how often the process said that it was compiling."""
        process = process or self.start()
        out, self.stderr = process.communicate(timeout=200)
        assert process.returncode == 0, self.stderr
        return int(out), self.stderr.count(NOTICE)

    def cache_files(self, suffix="nb?"):
        return list(self.package.glob(f"__pycache__/*.{suffix}"))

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
    n_files = len(toy.cache_files())
    (toy.package / "callee.py").write_text(CALLEE.replace("FACTOR * x", "FACTOR + x"))
    assert toy.run() == (7, 1)
    (toy.package / "constants.py").write_text("FACTOR, OFFSET = 3, 100")
    assert toy.run() == (108, 1)
    assert len(toy.cache_files()) == n_files, "the older versions' files stay behind"


def test_a_read_only_package_is_cached_in_the_users_folder(toy):
    toy.make_read_only()
    assert [toy.run(), toy.run()] == [(10, 1), (10, 0)]


def test_it_runs_with_nowhere_to_write(toy):
    toy.make_read_only()
    toy.home.touch()
    assert toy.run() == (10, 1)
    assert "NUMBA_CACHE_DIR" in toy.stderr


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
def test_it_runs_on_a_full_disk(toy):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))"
    assert toy.run(toy.start(before=limit)) == (10, 1)
    assert not toy.cache_files()


def test_a_damaged_cache_is_rebuilt(toy):
    toy.run()
    for suffix, damage in [
        ("nbi", lambda data: data[:20]),
        ("nbc", lambda data: b"Inot a pickle\n"),
    ]:
        assert toy.cache_files(suffix)
        for file in toy.cache_files(suffix):
            file.write_bytes(damage(file.read_bytes()))
        assert toy.run() == (10, 1)
    assert toy.run() == (10, 0)
