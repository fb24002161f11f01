"""The notebooks draw every picture. These check what looking at them would not."""

import inspect

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import jaxclassic as jc


def test_users_text_is_neither_typeset_nor_hidden():
    frame = pd.DataFrame({r"$\bad$": [0, 1], "b": [0, 1]})
    model = jc.logistic.from_params([1, 1], -1, classes=["$5 to $_", "_other"])
    given = plt.subplots()[1]
    assert jc.plot.decision_boundary(model, frame, ax=given) is given
    given.figure.canvas.draw()
    assert len(given.get_legend().get_texts()) == 2


def test_a_picture_of_the_plane_needs_two_features():
    with pytest.raises(jc.InputError, match="two features"):
        jc.plot.clusters(jc.kmeans.from_params(np.eye(3)), np.eye(3))


@pytest.mark.parametrize("name", sorted(set(jc.plot.__all__) - {"histograms", "confusion_matrix"}))
def test_a_picture_says_what_it_draws(name):
    picture, frame = getattr(jc.plot, name), pd.DataFrame(np.eye(2))
    needed = [p for p in inspect.signature(picture).parameters.values() if p.default is p.empty]
    for wrong in (None, frame, jc.linear.fit):
        with pytest.raises(jc.InputError, match="This picture needs"):
            picture(wrong, *[frame] * (len(needed) - 1))


def test_ceiling_bars_are_each_stages_gain():
    stages = {"find": lambda x: 0.7 * x, "read": lambda x: 0.9 * x}
    result = jc.diagnose.ceiling_analysis(stages, 1.0, {"find": 1.0, "read": 1.0}, float)
    assert result.best == "find"
    assert [bar.get_width() for bar in jc.plot.ceiling(result).patches] == pytest.approx(
        [0.63, 0.27, 0.1]
    )


def test_a_negative_scores_bar_is_inside_the_picture():
    result = jc.diagnose.ceiling_analysis({"fit": abs}, 3.0, {"fit": 1.0}, lambda error: -error)
    low, high = jc.plot.ceiling(result).get_xlim()
    assert low < -3 and high >= 0
