"""A run on DICOM files whose paths name their patients."""

import base64
import re

import mlflow
import numpy as np
import pandas as pd
import pytest

from coteach.runs.summary import Summary
from tests.dicom import dicom
from tests.support import TINY_RUN, write_files


@pytest.mark.slow
def test_no_patient_is_named_in_mlflow_and_the_model_reads_dicom(cluster, coteach, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    random, files = np.random.default_rng(0), {}
    for patient, number in np.ndindex(20, 4):
        pixels = random.integers(900, size=(12, 12), dtype=np.uint16) + np.uint16(3000 * (patient % 2))
        tags = {"PatientID": f"secret{patient}", "WindowCenter": 2000, "WindowWidth": 4000}
        files[f"{['dark', 'light'][patient % 2]}/secret{patient}/{number}.dcm"] = dicom(pixels, **tags)
    data = write_files(
        tmp_path / "scans", files | {"dark/secret0/notes.pdf": "-", "dark/secret0/cut.dcm": "-"}
    )
    store, out = tmp_path / "store", tmp_path / "out"
    store.mkdir()
    coteach(
        "run",
        "--train",
        data,
        "--preset=smoke",
        *TINY_RUN,
        f"--tracking-uri=sqlite:///{store}/m.db",
        "--out",
        out,
    )
    client = mlflow.MlflowClient(f"sqlite:///{store}/m.db", f"sqlite:///{store}/m.db")
    model = Summary.read(out / "summary.json").model
    version = client.get_model_version(model.name, str(model.version))
    client.download_artifacts(version.run_id, "", str(store))
    folder = mlflow.artifacts.download_artifacts(version.source, dst_path=str(store / "model"))
    stored = [file for file in store.rglob("*") if file.is_file()]
    assert "summary.json" in {file.name for file in stored} and "secret" in (
        out / "label_issues.csv"
    ).read_text("utf-8")
    assert [file for file in stored if re.search(rb"secret\d", file.read_bytes())] == []
    images = [
        base64.b64encode(files[name]).decode() for name in ("dark/secret0/0.dcm", "light/secret1/0.dcm")
    ]
    assert mlflow.pyfunc.load_model(folder).predict(pd.DataFrame({"image": images})).label.tolist() == [
        "dark",
        "light",
    ]
