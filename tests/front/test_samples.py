import zipfile

import numpy as np
import pytest
import soundfile
from PIL import Image

from graphrewrite import Layout, ModelError, QType, RequestError, load_samples
from graphrewrite.core import limits
from graphrewrite.core.types import INT8, INT16
from graphrewrite.ops.activation import relu
from graphrewrite.ops.binary import add
from graphrewrite.ops.convolution import conv
from graphrewrite.ops.movement import transpose
from graphrewrite.testing import Builder
from tests.support.cli import DIGITS, INT8_MODEL, fail, succeed

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 3, 3, 3)).astype(np.uint8)


def cube(layout):
    """Every axis has length 3, so only the convolution tells where the channels are."""
    build = Builder()
    x = build.input(1, 3, 3, 3)
    return build.graph(conv(x if layout is Layout.NCHW else transpose(x, (0, 3, 1, 2)), build.weights(2, 3, 1, 1)))


def single(*shape, **types):
    build = Builder()
    return build.graph(relu(build.input(*shape, **types)))


def stacked(samples):
    return np.concatenate([sample[0] for sample in samples])


@pytest.mark.parametrize("layout", Layout)
def test_images_and_arrays_reach_the_models_layout(layout, tmp_path):
    for index, pixels in enumerate(PIXELS):
        (tmp_path / "images" / "ab"[index // 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(tmp_path / "images" / "ab"[index // 2] / f"frame {9 + index % 2}.PNG")
    (tmp_path / "images" / "a" / "._frame 9.png").write_bytes(b"left by a file manager")
    np.save(tmp_path / "pixels.npy", np.asfortranarray(PIXELS))
    settings = {"mean": [1, 2, 3], "std": [2]}
    expected = ((PIXELS - np.float32([1, 2, 3])) / 2).transpose(Layout.NHWC.perm_to(layout, 4))
    from_images = load_samples(tmp_path / "images", cube(layout), **settings)
    np.testing.assert_array_equal(stacked(from_images), expected)
    assert from_images.labels.tolist() == [0, 0, 1, 1]
    np.testing.assert_array_equal(
        stacked(load_samples(tmp_path / "pixels.npy", cube(layout), layout=Layout.NHWC, **settings)), expected
    )


def test_arrays_go_by_name_and_else_in_order(tmp_path):
    build = Builder()
    graph = build.graph(add(build.input(1, 2), build.input(1, 2)))
    np.savez(tmp_path / "named.npz", x1=np.ones((3, 2)), y=np.arange(3), x0=np.zeros((3, 1, 2, 1)))
    np.savez_compressed(tmp_path / "ordered.npz", np.zeros((3, 2)), np.ones((3, 2), ">f4"))
    for name in ("named.npz", "ordered.npz"):
        assert [array.tolist() for array in load_samples(tmp_path / name, graph)[2]] == [[[0, 0]], [[1, 1]]]
    assert load_samples(tmp_path / "named.npz", graph)[1:].labels.tolist() == [1, 2]


def test_the_inputs_own_type_is_raw_and_any_other_is_real(tmp_path):
    graph = single(1, 2, qtype=QType.of(INT8, 0.5, -10))
    for dtype, expected in [(np.int8, [3, 4]), (np.uint8, [-4, -2]), (np.float64, [-4, -2])]:
        np.save(tmp_path / "x.npy", np.array([[3, 4]], dtype))
        assert stacked(load_samples(tmp_path / "x.npy", graph)).tolist() == [expected]


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.zeros((0, 2, 3)), "no samples"),
        (np.zeros((5, 7)), r"int8\[1x2x3\], but a sample is \[7\]"),
        (np.zeros((5, 3, 2)), "--data-layout"),
        (np.full((5, 2, 3), 200.0), "--mean, --std and --data-layout"),
        (np.where(np.arange(600).reshape(100, 2, 3) == 595, np.nan, 0), "sample 99: .*NaN"),
        (np.array([print], object), "not numbers"),
    ],
)
def test_bad_data_is_named(array, message, tmp_path):
    np.save(tmp_path / "bad.npy", array)
    with pytest.raises(ModelError, match=f"bad.npy: .*{message}"):
        list(load_samples(tmp_path / "bad.npy", single(1, 2, 3, qtype=QType.of(INT8, 0.01))))


def test_an_archive_past_the_limit_is_refused_before_it_is_unpacked(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 10_000)
    with zipfile.ZipFile(tmp_path / "bomb.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", bytes(20_000))
    with pytest.raises(ModelError, match="past the limit"):
        load_samples(tmp_path / "bomb.npz", single(1, 2))


def test_arrays_are_paired_by_shape_and_never_by_guessing(tmp_path):
    build = Builder()
    graph = build.graph(add(build.input(1, 2), build.input(2, 2)))
    np.savez(tmp_path / "d.npz", big=np.ones((3, 2, 2)), small=np.zeros((3, 2)), labels=np.arange(3))
    assert [array.sum() for array in load_samples(tmp_path / "d.npz", graph)[0]] == [0, 4]
    build = Builder()
    np.savez(tmp_path / "d.npz", right=np.ones((3, 2)), left=np.zeros((3, 2)))
    with pytest.raises(ModelError, match="name them as the inputs"):
        load_samples(tmp_path / "d.npz", build.graph(add(build.input(1, 2), build.input(1, 2))))


ROWS = np.array([[1.5, 2, 3], [4, -5.25, 6], [7, 8, 9e-3], [0, 0, 0]], np.float32)
PETS = np.array(["dog", "cat", "dog", "emu"])


@pytest.mark.parametrize(
    "arrays",
    [
        {"labels": [1, 0, 1, 2], "images": ROWS},
        {"arr_0": ROWS, "arr_1": [1, 0, 1, 2]},
        {"X": ROWS, "Y": np.eye(3)[[1, 0, 1, 2]], "notes": np.array([print], object)},
        {"x_train": ROWS[:2], "y_train": [0, 0], "x_test": ROWS, "y_test": [1, 0, 1, 2]},
        {"trainImages": ROWS[:2], "valImages": ROWS, "trainLabels": [0, 0], "valLabels": [[1], [0], [1], [2]]},
        {"data": ROWS, "target": PETS},
        {"data": ROWS, "target": PETS.astype(bytes)},
        {"x": ROWS, "y": ["1", "0", "1", "2"]},
        {"x": ROWS, "y": ["b", "c", "b", "a"], "class_names": ["c", "b", "a"]},
    ],
)
def test_the_usual_names_are_read(arrays, tmp_path):
    np.savez(tmp_path / "d.npz", **arrays)
    samples = load_samples(tmp_path / "d.npz", single(1, 3))
    np.testing.assert_array_equal(stacked(samples), ROWS)
    assert samples.classes(3).tolist() == [1, 0, 1, 2]
    assert len(load_samples(tmp_path / "d.npz", single(1, 3), split="train")) == (2 if len(arrays) == 4 else 4)


@pytest.mark.parametrize(
    "text",
    [
        "a,b,c,label\n1.5,2,3,1\n4,-5.25,6,0\n7,8,9e-3,1\n0,0,0,2",
        "\ufeffRun 7;;;\r\n\r\nClass;a;b;c\r\ndog;1,5;2;3\r\ncat;4;-5,25;6\r\n;;;\r\ndog;7;8;0,009\r\nemu;0;0;0\r\n",
        '1.5\t2\t3\t"a dog"\n4\t-5.25\t6\t"a cat"\n7\t8\t.009\t"a dog"\n0\t0\t0\tan emu\n',
        "a;b;c;label\n1,5;2;3;1\n4;\u22125,25;6;0\n7;8;9E\u221203;1\n0;0;0;2",
        ",0,1,2,y\n0,1.5,2,3,1\n1,4,-5.25,6,0\n2,7,8,0.009,1\n3,0,0,0,2\n",
        "time, x, y, z, pet,\n5, 1.5, 2, 3, a dog,\n6, 4, -5.25, 6, a cat,\n7, 7, 8, 9E-3, a dog,\n8, 0, 0, 0, emu,",
    ],
)
def test_tables_are_read_as_they_are_saved(text, tmp_path):
    (tmp_path / "d.CSV").write_bytes(text.encode())
    samples = load_samples(tmp_path / "d.CSV", single(1, 3))
    np.testing.assert_array_equal(stacked(samples), ROWS)
    assert samples.classes(3).tolist() == [1, 0, 1, 2]
    np.testing.assert_array_equal(stacked(load_samples(tmp_path / "d.CSV", single(1, 4, 3))), ROWS[None])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,2,3,0\n4,5,6,1\n", "head the labels `label`"),
        ("a,b,c\n1,,3\n4,5,6\n", r"line 2, column 2 \(b\): it is empty"),
        ("1,n/a,3\n4,5,6\n", "line 1, column 2: 'n/a' is not a number"),
        ("1,234;2;3\n4;5;6\n", "thousands separator"),
        ("a,b,c\n", "no samples"),
        ("1,5;2;3\n4;1.005,5;6\n", "line 2, column 2: '1.005,5' is not a number"),
        ("id,a,b,c\n1,1,2,3\n2,4,5,6\nTotal,5,7,9\n", "line 4: 'Total' seems to sum up the rows"),
    ],
)
def test_an_unclear_table_is_refused(text, message, tmp_path):
    (tmp_path / "d.csv").write_text(text)
    with pytest.raises(ModelError, match=f"d.csv: .*{message}"):
        load_samples(tmp_path / "d.csv", single(1, 3))


def test_a_workbook_is_refused_with_the_way_out(tmp_path):
    (tmp_path / "d.xlsx").write_bytes(b"PK\3\4" + bytes(40))
    with pytest.raises(ModelError, match=r"d\.xlsx: .*save a table as \.csv"):
        load_samples(tmp_path / "d.xlsx", single(1, 3))


@pytest.mark.parametrize(
    "text",
    [
        '"a" "b" "c" "label"\n"1" 4 5 6 1\n"2" 7 8 9 0\n',
        "# a,b,c,label\n4,5,6,1\n7,8,9,0\n",
        "# a b c label\n4 5 6 1\n7 8 9 0\n",
        "#,a,b,c,label\n1,4,5,6,1\n2,7,8,9,0\n",
        "Time (s),x,y,z,label\n0,4,5,6,1\n1,7,8,9,0\n",
        '4,5,6,walk\n7,8,9,"run; fast"\n',
        "4,5,6,sum\n7,8,9,product\n7,8,9,sum\n",
        "4,5,6,target\n7,8,9,clutter\n7,8,9,target\n",
    ],
)
def test_no_row_is_lost_and_no_column_shifts(text, tmp_path):
    (tmp_path / "d.csv").write_text(text)
    samples = load_samples(tmp_path / "d.csv", single(1, 3))[:2]
    assert (stacked(samples).tolist(), samples.labels.tolist()) == ([[4, 5, 6], [7, 8, 9]], [1, 0])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("nan,nan,nan\n1,2,3\n", "line 1"),
        ("1,2,3\n#N/A,2,3\n", "line 2"),
        ("id,a,b\n1,2,3\n", "2 features"),
        ("t,x,y,z\n1,2,3,4\n", "4 features"),
        ("a,b,label\n7,2,3,4\n", "4 columns, but 3 headings"),
    ],
)
def test_no_row_or_column_is_guessed_at(text, message, tmp_path):
    (tmp_path / "d.csv").write_text(text)
    with pytest.raises(ModelError, match=message):
        load_samples(tmp_path / "d.csv", single(1, 3))


@pytest.mark.parametrize(("data", "labels"), [("xtest", "ytest"), ("data", "target"), ("X", "y_true")])
def test_statistics_beside_the_data_are_passed_over(data, labels, tmp_path):
    np.savez(tmp_path / "d.npz", mean=np.zeros(3), **{data: np.ones((2, 3)), labels: [1, 0]})
    assert load_samples(tmp_path / "d.npz", single(1, 3)).labels.tolist() == [1, 0]


def test_a_clip_that_is_a_little_long_adds_no_silent_sample(tmp_path):
    for frames in (40, 101, 190):
        soundfile.write(tmp_path / f"{frames}.wav", np.full(frames, 0.5), 8000)
    assert len(load_samples(tmp_path, single(1, 100))) == 4
    assert len(load_samples(tmp_path / "101.wav", single(1, 100))) == 2


def save_images(root, *paths):
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(PIXELS[0]).save(root / path, "JPEG")


def test_links_empty_classes_and_a_wrapping_folder_shift_no_label(tmp_path):
    save_images(tmp_path, "data/set/ant/1.jfif", "elsewhere/1.jpg", "data/set/dog/day/1.JPG", "data/__MACOSX/a.jpg")
    (tmp_path / "data/set/bee").mkdir()
    (tmp_path / "data/set/cat").symlink_to(tmp_path / "elsewhere")
    samples = load_samples(tmp_path / "data", cube(Layout.NCHW))
    assert samples.classes(4).tolist() == [0, 2, 3]
    with pytest.raises(RequestError, match=r"4 classes \(ant, bee, cat, dog\), but the model has 5"):
        samples.classes(5)
    (tmp_path / "data/set/bee/loop").symlink_to(tmp_path / "data")
    with pytest.raises(ModelError, match="links to a folder that holds it"):
        load_samples(tmp_path / "data", cube(Layout.NCHW))


def test_splits_are_not_taken_for_classes(tmp_path):
    save_images(tmp_path, "train/cat/1.jpg", "train/dog/1.jpg", "test/cat/1.jpg", "test/dog/1.jpg")
    samples = load_samples(tmp_path, cube(Layout.NCHW))
    assert len(samples) == 4
    with pytest.raises(RequestError, match="one level of classes"):
        samples.classes(2)


def test_a_transparent_ground_is_white(tmp_path):
    pixels = np.zeros((2, 2, 4), np.uint8)
    pixels[0, :, 3] = 255
    Image.fromarray(pixels).save(tmp_path / "ink.png")
    assert stacked(load_samples(tmp_path / "ink.png", single(1, 2, 2, 1))).ravel().tolist() == [0, 0, 255, 255]
    pixels[..., :3] = 255
    Image.fromarray(pixels).save(tmp_path / "ink.png")
    with pytest.raises(ModelError, match="give it a background"):
        load_samples(tmp_path / "ink.png", single(1, 2, 2, 1))


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "FLOAT"])
def test_sound_is_cut_into_windows(subtype, tmp_path):
    pcm = np.array([0, 100, -32768, 32767, 5, -7], np.int16)
    soundfile.write(tmp_path / "a.wav", np.stack([pcm, pcm], 1) / 32768, 16000, subtype)
    windows = np.append(pcm, [0, 0]).reshape(2, 4)
    np.testing.assert_array_equal(stacked(load_samples(tmp_path / "a.wav", single(1, 4))), windows / 32768)
    np.testing.assert_array_equal(stacked(load_samples(tmp_path, single(1, 4, dtype=INT16))), windows)
    np.testing.assert_array_equal(stacked(load_samples(tmp_path, single(1, 2, 4)))[:, 1], windows / 32768)
    with pytest.raises(ModelError, match="may take features"):
        load_samples(tmp_path, single(1, 49, 10))
    soundfile.write(tmp_path / "b.wav", pcm, 8000)
    with pytest.raises(ModelError, match=r"b\.wav: it is sampled at 8000 Hz"):
        load_samples(tmp_path, single(1, 4))


def test_data_on_another_scale_and_labels_from_one_are_refused(tmp_path):
    x, y = np.load(DIGITS).values()
    np.savez(tmp_path / "bright.npz", x=x * 15.0, y=y)
    assert "far outside the range" in fail("validate", INT8_MODEL, "--input", tmp_path / "bright.npz")
    assert "accuracy" in succeed("validate", INT8_MODEL, "--input", tmp_path / "bright.npz", "--std", 15)
    np.savez(tmp_path / "shifted.npz", x=x, y=y + 1)
    assert "classes go from 0 to 9" in fail("validate", INT8_MODEL, "--input", tmp_path / "shifted.npz")


def test_a_label_that_begins_with_a_hash_is_no_comment(tmp_path):
    (tmp_path / "d.data").write_text("# colours, 2\n#ff0000,1,2,3\n#00ff00,4,5,6\n")
    samples = load_samples(tmp_path / "d.data", single(1, 3))
    assert stacked(samples).tolist() == [[1, 2, 3], [4, 5, 6]]
    assert samples.classes(2).tolist() == [1, 0]
