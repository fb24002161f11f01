import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors
import safetensors.numpy

import jaxclassic as jc
from jaxclassic._base import storage
from jaxclassic._base.pytree import STORED_TYPES

SAMPLES = sorted(Path(__file__).with_name("saved").glob("*.safetensors"))


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "model.safetensors"
    jc.save(path, jc.logistic.from_params([1.0, 2.0], classes=["naïve", "=1+1\n"]))
    return path


def test_labels_bfloat16_and_keys_come_back(path):
    assert jc.load(path).classes.tolist() == ["naïve", "=1+1\n"]
    saved = {
        "ids": np.array(["a", 2**40], object),
        "w": jnp.array([1.5], jnp.bfloat16),
        "key": jax.random.key(3),
        "strided": np.arange(6).reshape(2, 3).T,
    }
    jc.save(path, saved)
    loaded = jc.load(path)
    for name, value in saved.items():
        assert loaded[name].dtype == value.dtype
        assert (loaded[name] == value).all()


def test_a_callable_is_refused_by_name_and_the_old_file_is_kept(path):
    before = path.read_bytes()
    with pytest.raises(jc.StorageError, match=r"model\['f'\] is .*lambda"):
        jc.save(path, {"f": lambda x: x})
    assert path.read_bytes() == before


def test_a_write_that_fails_leaves_the_old_file_and_no_other(path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(storage.os, "fsync", full)
    with pytest.raises(OSError, match=r"No space.*model\.safetensors"):
        jc.save(path, np.ones(3))
    assert [file.read_bytes() for file in path.parent.iterdir()] == [before]


@pytest.mark.parametrize(
    "damage",
    [
        lambda b: b"",
        lambda b: b[:-3],
        lambda b: b[:-1] + bytes([b[-1] ^ 1]),
        lambda b: b.replace(b"softmax", b"softmix"),
    ],
)
def test_a_damaged_file_is_refused(path, damage):
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(jc.StorageError, match="damaged"):
        jc.load(path)


def test_a_newer_or_foreign_file_is_refused(path):
    safetensors.numpy.save_file({}, path, {"jaxclassic_format": "99"})
    with pytest.raises(jc.StorageError, match="newer"):
        jc.load(path)
    safetensors.numpy.save_file({"w": np.ones(1)}, path)
    with pytest.raises(jc.StorageError, match="did not write"):
        jc.load(path)


def test_float64_is_never_rounded(path):
    with jax.enable_x64(True):
        jc.save(path, jc.logistic.from_params([0.1]))
        assert jc.load(path).weights.tolist() == [0.1]
    assert jc.load(path).weights.tolist() == [0.1]


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.stem)
def test_released_files_still_give_their_results(sample):
    for model, method, arguments, expected in jc.load(sample)["calls"]:
        result = getattr(model, method)(*arguments)
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(result, expected, 1e-4, 1e-5)
        else:
            np.testing.assert_array_equal(result, expected)


def test_every_stored_type_is_in_a_sample_file():
    manifests = ""
    for sample in SAMPLES:
        with safetensors.safe_open(sample, "numpy") as file:
            manifests += file.metadata()["manifest"]
    assert [name for name in STORED_TYPES if f'"type": {json.dumps(name)}' not in manifests] == []


def test_released_learners_go_on_learning():
    learners = [each for sample in SAMPLES for each in jc.load(sample).get("learners", [])]
    assert learners
    for name, state, batch, method, expected, rows in learners:
        model = getattr(jc.online, name).update(state, *batch).model
        np.testing.assert_allclose(getattr(model, method)(rows), expected, 1e-4, 1e-4)
