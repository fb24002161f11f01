import socket
import subprocess
import sys

import pytest

import jaxclassic as jc
from tests import process_worker
from tests.helpers import close
from tests.process_worker import X


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("processes")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    command = [sys.executable, process_worker.__file__, address]
    workers = [subprocess.Popen([*command, str(index), folder]) for index in range(2)]
    try:
        assert [worker.wait(400) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()
            worker.wait()
    return [jc.load(folder / f"result{index}") for index in range(2)]


def test_every_process_gets_the_model_of_all_the_rows(outcomes):
    expected = process_worker.fit_all(slice(None))
    for models, _ in outcomes:
        assert models["logistic"].classes.tolist() == ["a", "bb", "ccc"]
        for name, field in [
            ("linear", "weights"),
            ("logistic", "weights"),
            ("kmeans", "shifted_centers"),
            ("minimum", "params"),
            ("pca", "components"),
        ]:
            close(getattr(models[name], field), getattr(expected[name], field), 1e-4, 1e-5)
        close(models["lopsided"].transform(X), expected["pca"].transform(X), atol=1e-3)
        close(models["resumed"].shifted_centers, models["watched"].shifted_centers, 0)
        close(models["resumed"].shifted_centers, expected["kmeans"].shifted_centers, atol=1e-5)


def test_bad_input_in_one_process_fails_both_with_its_message(outcomes):
    causes = ["NaN (a missing value) in row 7, column 1", "different settings", "2 and 3", "not -4"]
    for _, errors in outcomes:
        assert all(cause in error for cause, error in zip(causes, errors, strict=True))
    assert outcomes[0][1][0].startswith("In process 1")
