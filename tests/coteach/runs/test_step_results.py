from dataclasses import replace

import numpy as np

from coteach.data.image_table import ImageTable
from coteach.quality.noise import Beliefs
from coteach.runs.step_results import load_network_beliefs, save_network_beliefs


def test_the_networks_beliefs_follow_the_images_and_serve_no_other_data(prepared, tmp_path):
    table, file = ImageTable.of_prepared(prepared), tmp_path / "beliefs"
    train = table.of("train")
    save_network_beliefs(Beliefs.certain(train.labels_N, 3, 3), train, file)
    some = train.take(np.arange(len(train))[::-2])
    assert np.array_equal(load_network_beliefs(file, some).best_classes, some.labels_N)
    assert load_network_beliefs(file, table) is None
    assert load_network_beliefs(file, replace(train, classes=train.classes[::-1])) is None
