import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw
from sklearn.datasets import load_sample_images

from coteach.data.decoding import decode
from coteach.quality import neighbours
from coteach.quality.copies import group_pictures, representatives
from coteach.quality.sampling import fold_rows, grouping_by
from tests.support import encode

SCENES = [
    Image.fromarray(x[top : top + 300, 150:550]) for x in load_sample_images().images for top in (0, 120)
]


def group(files, mirrors=True):
    squares = [Image.fromarray(decode(file, 256)) for file in files]

    def scaled(rows, side, mode):
        return np.stack(
            [squares[row].convert(mode).resize((side, side), Image.Resampling.BILINEAR) for row in rows]
        )

    rows = np.arange(len(files))
    return group_pictures(scaled(rows, 16, "L"), rows, lambda some: scaled(some, 32, "RGB"), mirrors).tolist()


def mirrored(scene):
    return encode(scene.transpose(Image.Transpose.FLIP_LEFT_RIGHT), "JPEG")


@pytest.mark.parametrize(
    "copy",
    [
        mirrored,
        lambda x: encode(x, "JPEG", quality=25),
        lambda x: encode(x, "WEBP"),
        lambda x: encode(x.resize((200, 150))),
    ],
)
def test_a_resized_recompressed_or_mirrored_picture_joins_its_original(copy):
    assert group([*map(encode, SCENES), *map(copy, SCENES)]) == [0, 1, 2, 3] * 2


def test_where_left_and_right_matter_a_mirror_image_is_no_copy():
    assert group([encode(SCENES[0]), mirrored(SCENES[0])], mirrors=False) == [0, 1]


def test_frames_of_one_scene_with_different_small_things_in_it_are_no_copies():
    frames = [SCENES[0].copy() for _ in range(4)]
    for frame, colour in zip(frames[1:], ("red", "blue", "black"), strict=True):
        ImageDraw.Draw(frame).ellipse((290, 40, 310, 60), colour)
    assert group(list(map(encode, frames))) == [0, 1, 2, 3]


def test_the_index_finds_what_comparing_all_pairs_does_and_always_the_same(monkeypatch):
    vectors = neighbours.of_unit_length(np.random.default_rng(0).standard_normal((1500, 12), np.float32))
    exact = neighbours.nearest_neighbours(vectors, 3).rows_NK
    monkeypatch.setattr(neighbours, "MAX_ROWS_TO_COMPARE_ALL", 0)
    found, again = (neighbours.nearest_neighbours(vectors, 3).rows_NK for _ in range(2))
    assert (found[:, 0] == exact[:, 0]).mean() > 0.97 and np.array_equal(found, again)


ROWS = st.lists(st.tuples(st.integers(0, 12), st.integers(-1, 3), st.booleans()), min_size=1, max_size=40)


@given(ROWS, st.integers(2, 5))
def test_folds_divide_the_labelled_rows_and_never_a_group(rows, count):
    keys, labels, _ = np.array(sorted(rows, key=lambda row: row[1] < 0)).T
    folds = [fold_rows(labels, fold, count, grouping_by(keys)) for fold in range(count)]
    assert sorted(np.concatenate(folds)) == np.flatnonzero(labels >= 0).tolist()
    assert sum(len(set(keys[fold])) for fold in folds) == len(set(keys[labels >= 0]))


@given(ROWS)
def test_a_groups_speaker_is_trusted_or_else_has_its_commonest_label(rows):
    keys, labels, trusted = np.array(rows).T
    trusted = (trusted == 1) & (labels >= 0)
    for row, speaker in enumerate(representatives(grouping_by(keys), labels, trusted)):
        theirs = labels[(keys == keys[row]) & (labels >= 0)].tolist()
        assert keys[speaker] == keys[row] and trusted[speaker] == trusted[keys == keys[row]].any()
        assert trusted[speaker] or theirs.count(labels[speaker]) == max(map(theirs.count, theirs), default=0)
