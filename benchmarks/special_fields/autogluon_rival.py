"""AutoGluon's multimodal predictor. Run it with the Python of an environment that has autogluon.multimodal.

    python autogluon_rival.py FOLDER EPOCHS SEED NETWORK [RATE]

It trains on the given labels, and keeps its best checkpoints by the trusted ones. The last line of its
output is the test accuracy. It imports nothing of coteach.
"""

import sys
from pathlib import Path

import pandas as pd
from autogluon.multimodal import MultiModalPredictor

if __name__ == "__main__":
    folder, epochs, seed, network = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]), sys.argv[4]
    train, val, test = (pd.read_csv(folder / f"{x}.csv", dtype=str) for x in ("train", "val", "test"))
    predictor = MultiModalPredictor("label", "multiclass", path=str(folder / "model"), verbosity=1)
    # Its default network takes longer for one epoch on two cores than all of the time. These are its
    # `medium_quality` preset's rate and network, with smaller images and batches, for more steps.
    settings = {"model.timm_image.checkpoint_name": network, "model.timm_image.image_size": 96}
    settings |= {"env.batch_size": 32, "env.per_gpu_batch_size": 32, "optim.max_epochs": epochs}
    settings |= {"env.num_workers": 0, "env.num_workers_inference": 0, "optim.patience": 2 * epochs}
    if sys.argv[5:]:  # For every layer. By default the early ones learn far more slowly.
        settings |= {"optim.lr": float(sys.argv[5]), "optim.lr_decay": 1.0}
    predictor.fit(
        train,
        tuning_data=val,
        presets="medium_quality",
        hyperparameters=settings,
        seed=seed,
    )
    print((predictor.predict(test) == test["label"]).mean())
