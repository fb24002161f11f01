"""Compiled programs are kept between runs, and never wrongly."""

import gc
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxclassic as jc
from jaxclassic._backend import cache_folder, program_cache, stages
from tests.helpers import close, compilations, rng

X = rng().normal(size=(40, 2))
SCRIPT = """
import json, jax, numpy as np, jaxclassic as jc
compiled = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, _, **more: "compile_duration" in event and compiled.append(more["fun_name"])
)
X = np.random.default_rng(0).normal(size=(40, 2))
found = jc.linear.fit(X, X @ [2, 3]).predict([[1, 1]])  # it calls LAPACK
print(json.dumps([round(float(found[0]), 3), any("fit_stage" in name for name in compiled)]))
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty cache, in a process that remembers no program."""
    monkeypatch.setenv(cache_folder.VARIABLE, str(tmp_path / "cache"))
    monkeypatch.setattr(stages, "_programs", type(stages._programs)())
    return tmp_path / "cache"


def compiles_afresh(scale=1.0):
    """Whether a new process would compile a scaler's fit, whose answer is checked too."""
    stages._programs.clear()
    with compilations() as seen:
        close(jc.features.standardize(scale * X).scale, scale * X.std(0))
    return any("fit_stage" in name for name in seen)


def test_a_new_process_reuses_programs_until_the_source_changes(tmp_path):
    package = shutil.copytree(Path(jc.__file__).parent, tmp_path / "jaxclassic")
    environment = {**os.environ, cache_folder.VARIABLE: str(tmp_path / "cache"), "PYTHONPATH": ""}

    def run():
        command = [sys.executable, "-c", SCRIPT]
        return json.loads(subprocess.check_output(command, cwd=tmp_path, env=environment))

    assert [run(), run()] == [[5, True], [5, False]]
    with (package / "linear" / "direct.py").open("a") as source:
        source.write("# an edit\n")
    assert run() == [5, True]


@pytest.mark.parametrize("fit", [jc.logistic.fit, jc.svm.fit, jc.mlp.fit_classifier])
def test_every_step_of_a_classifier_is_kept(fit, folder):
    fit(X, X[:, 0] > X[:, 1], **({"epochs": 2} if fit is jc.mlp.fit_classifier else {}))
    assert len(list(folder.iterdir())) == len(stages._programs) >= 3


def test_the_key_covers_settings_and_platform_but_not_values(folder):
    assert [compiles_afresh(), compiles_afresh(3.0)] == [True, False]
    for setting in (
        jax.enable_x64(True),
        jc.tuned_for("gpu"),
        jax.default_device(jax.devices()[1]),
    ):
        with setting:
            assert [compiles_afresh(), compiles_afresh()] == [True, False]
    assert folder.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(path.read_bytes()[:-9]),
        lambda path: path.write_bytes(b""),
        lambda path: path.chmod(0o666),
        lambda path: cache_folder.write(path.parent, path.stem, b"whole, but no program"),
    ],
    ids=["cut short", "empty", "open to others", "not a program"],
)
def test_a_bad_entry_costs_one_compilation(damage, folder):
    compiles_afresh()
    for path in list(folder.iterdir()):
        damage(path)
    assert [compiles_afresh(), compiles_afresh()] == [True, False]


def test_a_folder_that_others_can_write_is_not_used(folder):
    compiles_afresh()
    folder.chmod(0o777)
    assert compiles_afresh()


def test_a_full_disk_or_an_impossible_folder_costs_a_compilation(folder, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "replace", full)
    assert compiles_afresh() and list(folder.iterdir()) == []
    monkeypatch.setenv(cache_folder.VARIABLE, str(Path(__file__, "under a file")))
    assert compiles_afresh()


def test_a_process_whose_source_has_been_edited_neither_reads_nor_writes(folder, monkeypatch):
    compiles_afresh()
    entries = {path: path.stat().st_mtime_ns for path in folder.iterdir()}
    monkeypatch.setattr(program_cache, "_IMPORTED_AT", 0)
    assert compiles_afresh()
    assert {path: path.stat().st_mtime_ns for path in folder.iterdir()} == entries


def test_a_switch_that_is_no_path_is_refused(folder, monkeypatch):
    monkeypatch.setenv(cache_folder.VARIABLE, "false")
    with pytest.raises(jc.InputError, match="'off' or a folder's full path, not 'false'"):
        compiles_afresh()


def test_a_users_function_names_and_reader_are_never_written(folder):
    jc.parallel.map_reduce(jnp.square, X)
    jc.online.logistic.update(jc.online.logistic.init(2, ["stay", "leave"]), X[0], "stay")
    jc.online.pca.update(jc.online.pca.init(["salary", "age"]), X)
    jc.pca.fit(lambda: [X], 1)
    assert list(folder.glob("*")) == []


def test_the_folder_loses_its_oldest_entries_and_nothing_else(tmp_path, monkeypatch):
    monkeypatch.setattr(cache_folder, "MAX_BYTES", 2500)
    (tmp_path / "thesis.txt").write_bytes(bytes(10_000))
    for age, key in enumerate("abc"):
        cache_folder.write(tmp_path, key, bytes(1000))
        os.utime(tmp_path / f"{key}.jaxclassic", (age, age))
    assert [cache_folder.read(tmp_path, key) is None for key in "abc"] == [True, False, False]
    assert (tmp_path / "thesis.txt").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="it reads Linux's table of mappings")
def test_programs_that_are_dropped_from_memory_free_their_mappings(monkeypatch):
    monkeypatch.setattr(stages, "_programs", type(stages._programs)())
    monkeypatch.setattr(stages, "MAX_PROGRAMS", 2)

    def mappings_after(powers):
        for power in powers:
            close(jc.parallel.map_reduce(lambda x, power=power: x**power, np.ones(3)), 3)
        gc.collect()
        return Path("/proc/self/maps").read_text().count("\n")

    before = mappings_after(range(2, 6))
    assert mappings_after(range(6, 26)) - before < 20
