"""DICOM: the picture that a viewer shows, and the patient as the group."""

import json
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from coteach.core.terminal import Terminal
from coteach.data.dataset import open_dataset
from coteach.data.decoding import DecodeError, open_picture
from coteach.data.settings import Data
from tests.dicom import dicom
from tests.support import write_files

RAMP = np.array([[0, 1000, 1100, 1200, 3000]], np.int16)


def shown(encoded):
    return np.asarray(open_picture(encoded))[0, :, 0].tolist()


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({}, [0, 85, 94, 102, 255]),
        ({"WindowCenter": 1100.5, "WindowWidth": 401}, [0, 64, 128, 191, 255]),
        (
            {
                "WindowCenter": [100.5, 9],
                "WindowWidth": [401, 9],
                "RescaleSlope": 1,
                "RescaleIntercept": -1000,
            },
            [0, 64, 128, 191, 255],
        ),
        ({"WindowCenter": 1100, "WindowWidth": 400, "VOILUTFunction": "SIGMOID"}, [0, 69, 128, 186, 255]),
        ({"RescaleSlope": "", "RescaleIntercept": ""}, [0, 85, 94, 102, 255]),
        ({"PixelPaddingValue": 0}, [0, 0, 13, 26, 255]),
    ],
)
def test_grey_is_windowed_and_monochrome1_is_inverted(tags, expected):
    assert shown(dicom(RAMP, **tags)) == expected
    assert shown(dicom(RAMP, "MONOCHROME1", **tags)) == pytest.approx([255 - x for x in expected], abs=1)


def test_colour_and_the_first_of_several_frames():
    pixels = np.arange(2 * 4 * 5 * 3, dtype=np.uint8).reshape(2, 4, 5, 3)
    assert np.array_equal(open_picture(dicom(pixels, "RGB")), pixels[0])


@given(st.integers(132, 400), st.binary(max_size=8))
def test_a_damaged_file_is_a_picture_or_a_decode_error(place, damage):
    whole = dicom(RAMP)
    try:
        assert open_picture(whole[:place] + damage + whole[place + 8 :]).mode == "RGB"
    except DecodeError as error:
        assert str(error)


def scans(split, patients, suffix=".dcm"):
    def scan(patient, number):
        pixels = np.random.default_rng([patient, number, len(split)]).integers(
            999, size=(12, 12), dtype=np.uint16
        )
        return dicom(pixels, PatientID=f"secret{patient}")

    return {f"{split}/{'ab'[x % 2]}/IM{x}{n}{suffix}": scan(x, n) for x in patients for n in range(3)}


@pytest.mark.parametrize("suffix", [".dcm", ""])
def test_the_patient_is_the_group_and_is_not_named(coteach, tmp_path, suffix):
    write_files(tmp_path, scans("train", range(9), suffix) | scans("test", [8, 9], suffix))
    output = coteach("check", "--json", "--train", tmp_path).stdout
    found = json.loads(output)
    assert [x["kind"] for x in found["skipped"]] == ["shared_group"] * 3 and "secret" not in output
    assert found["counts"]["val"] % 3 == 0
    assert open_dataset(Data(train=str(tmp_path)), Terminal()).may_name_patients
    assert not json.loads(coteach("check", "--json", "--train", tmp_path, "--group-column=").stdout)[
        "skipped"
    ]


def test_without_pydicom_the_error_names_the_extra(coteach, tmp_path, monkeypatch):
    write_files(tmp_path, scans("train", range(6)))
    monkeypatch.setitem(sys.modules, "pydicom", None)
    for options in [], ["--group-column="]:
        assert "coteach[dicom]" in coteach("check", "--train", tmp_path, *options, status=2).stderr
