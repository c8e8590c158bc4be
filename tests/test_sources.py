"""Manifests and the published data sets."""

import collections
import csv
import json
import shutil
import struct
from pathlib import Path

import av
import numpy as np
import pytest
from conftest import small_resnet
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image
from test_scenes import numbered, numbers, stored, write_frames, write_video

import wpjax
from wpjax.arrays import read_array
from wpjax.scenes import imagenet_vid, objectron
from wpjax.scenes.splits import assign_splits, calibration_names
from wpjax.scenes.video import read_video

MANIFEST = [
    ["path", "scene", "label", "split"],
    ["é a/1.png", "first, one", "cat", "train"],
    ["é a/0.png", "first, one", "", ""],
    ["b", "second", "dog", "test"],
]


def summary(data):
    return [
        (x.name, x.label, x.split, [frame.image.getpixel((0, 0))[0] for frame in x.read()])
        for x in data.scenes
    ]


def write_sheet(path, rows, delimiter=",", encoding="utf-8"):
    with path.open("w", encoding=encoding, newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows(rows)
    return path


@pytest.fixture
def images(tmp_path):
    write_frames(tmp_path / "é a")
    write_frames(tmp_path / "b", level=10)
    return tmp_path


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("title", [[], [["My scenes; 2026"], []]])
def test_a_manifest_as_spreadsheets_save_it(images, delimiter, title):
    rows = [
        *title,
        [" Path", "SCENE ", "Label", "Split", ""],
        MANIFEST[1],
        [""] * 4,
        *MANIFEST[2:],
        [],
    ]
    rows[-2] = ["b", "second", "dog", "Test"]
    assert summary(
        wpjax.read_scenes(write_sheet(images / "m.CSV", rows, delimiter, "utf-8-sig"))
    ) == [
        ("first, one", "cat", "train", [1, 0]),
        ("second", "dog", "test", [10, 11]),
    ]


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ([["file", "scene"], ["b", "x"]], "columns path and scene"),
        ([*MANIFEST, ["nowhere.png", "x", "cat", "val"]], "1 of 4 files are missing: .*nowhere"),
        ([*MANIFEST, ["b", "", "cat", "val"]], "row 5, has no scene"),
        ([*MANIFEST, ["b", "x", "Cat", "val"]], "labels Cat and cat"),
        ([*MANIFEST, ["b", "second", "cat", "test"]], "second has the labels cat and dog"),
        ([*MANIFEST, ["b", "x", "cat", "dev"]], "row 5, has the split 'dev'"),
        ([*MANIFEST, ["b", "x", "", "val"]], "x has none"),
        ([["path", "scene", "left"], ["b", "x", "3"]], "a number in each of left, top"),
        (
            [["path", "scene", "left", "top", "right", "bottom"], ["b", "x", 0.1, 0.1, 0.9, 0.9]],
            "in pixels",
        ),
    ],
)
def test_a_bad_manifest_is_refused_with_its_cause(images, rows, words):
    with pytest.raises(wpjax.InputError, match=words):
        summary(wpjax.read_scenes(write_sheet(images / "m.csv", rows)))


def test_other_encodings_are_named_and_not_guessed(images):
    with pytest.raises(wpjax.InputError, match="not UTF-8"):
        wpjax.read_scenes(write_sheet(images / "m.csv", MANIFEST, encoding="cp1252"))


def test_clips_and_boxes(tmp_path):
    write_video(tmp_path / "a.mp4", [numbered(i) for i in range(200)])
    rows = [["path", "scene", "start", "end", "left", "top", "right", "bottom"]]
    rows += [["a.mp4", "x", "1,5", "13,5"], ["a.mp4", "y", "15", "", 8, 2, 40, 30]]
    whole, boxed = wpjax.read_scenes(write_sheet(tmp_path / "m.csv", rows, ";"), 3).scenes
    assert numbers(whole.read()) == [15, 75, 135]
    np.testing.assert_array_equal(
        np.asarray(next(boxed.read()).image) > 127, numbered(150)[2:30, 8:40] > 127
    )
    assert whole.group == boxed.group is not None

    rows = [["path", "scene", "split", "start", "end"], ["a.mp4", "x", "train", 0, 5]]
    assert (
        len(
            wpjax.read_scenes(
                write_sheet(tmp_path / "m.csv", [*rows, ["a.mp4", "y", "test", 5]])
            ).scenes
        )
        == 2
    )
    with pytest.raises(wpjax.InputError, match="x and y overlap"):
        wpjax.read_scenes(write_sheet(tmp_path / "m.csv", [*rows, ["./a.mp4", "y", "test", 4]]))


def test_a_variable_frame_rate_gives_the_frames_of_a_constant_one(tmp_path):
    shown = np.repeat(np.arange(60), [1] * 40 + [4] * 20)  # The phone slows down in the dark.
    write_video(tmp_path / "constant.mp4", list(map(numbered, shown[:-3])))
    with av.open(tmp_path / "variable.mp4", "w") as container:
        stream = container.add_stream("libx264", 10, {"crf": "10", "bf": "0"}, width=64, height=32)
        for number, time in enumerate(np.searchsorted(shown, range(60))):
            frame = av.VideoFrame.from_ndarray(numbered(number), "rgb24")
            frame.pts = int(time)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    constant, variable = (
        numbers(read_video(tmp_path / x, window=60)) for x in ("constant.mp4", "variable.mp4")
    )
    assert variable == constant


@pytest.mark.parametrize("orientation", range(1, 9))
def test_depth_and_intrinsics_turn_upright_with_their_image(tmp_path, orientation):
    pixels = np.full((24, 40), 10, np.uint8)
    pixels[4, 30] = 255  # This pixel is also the farthest, and the principal point.
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(pixels).save(tmp_path / "a.png", exif=exif)
    Image.fromarray(100 * pixels.astype(np.uint16)).save(tmp_path / "depth.png")
    frame = wpjax.read_frame(tmp_path / "a.png", tmp_path / "depth.png", (50, 60, 30.5, 4.5))
    upright = np.asarray(frame.image)[..., 0]
    np.testing.assert_array_equal(frame.depth, 100.0 * upright)
    (fx, _, cx), (_, _, cy), _ = frame.camera.intrinsics
    assert upright[int(cy), int(cx)] == 255
    assert fx == (50 if upright.shape == pixels.shape else 60)


@given(st.lists(st.tuples(st.integers(0, 40), st.integers(0, 300)), min_size=1, max_size=120))
def test_groups_and_copies_stay_together(ties):
    scenes = [
        stored(str(i), str(i % 3), digest=str(d))._replace(group=str(g))
        for i, (g, d) in enumerate(ties)
    ]
    held, splits = calibration_names(scenes), assign_splits(scenes)
    for key in ("group", "digest"):
        places = {(getattr(x, key), x.split, x.name in held) for x in splits}
        assert len(places) == len({getattr(x, key) for x in splits})


def test_a_group_in_two_given_splits_is_refused():
    scenes = [stored(x, split=x)._replace(group="car 7") for x in ("train", "test")]
    with pytest.raises(wpjax.InputError, match="belong to the group car 7"):
        assign_splits(scenes)


@pytest.mark.parametrize(
    "text",
    [
        "0.5,-1,2\n3,4,5e-1\n1,2,3\n",
        "\ufeffMy logits;;\r\n\r\ncat;dog;fox\r\n0,5;-1;2\r\n;;\r\n3;4;0,5\r\n1;2;3\r\n",
        ",0,1,2\n0,0.5,-1,2\n1,3,4,0.5\n2,1,2,3\n",
        "0\t1\t2\n0.5\t-1\t2\n3\t4\t0.5\n1\t2\t3",
        '"0,5","-1","2"\n"3","4","0,5"\n"1","2","3"\n',
        "Image,ID,a,b,c\nx.jpg,17,0.5,-1,2\ny.jpg,4,3,4,0.5\nz.jpg,9,1,2,3\n",
        "0.5 -1 2\n3 4 0.5\n1 2 3\n",
    ],
)
def test_logits_as_spreadsheets_save_them(tmp_path, text):
    (tmp_path / "a.csv").write_bytes(text.encode())
    assert read_array(tmp_path / "a.csv").tolist() == [[0.5, -1, 2], [3, 4, 0.5], [1, 2, 3]]


@pytest.mark.parametrize(
    "text", ["0\n1\n2\n", "Labels of 2026\n\nLabel\n0\n1\n2", "ID;Label\n1;0\n2;1\n3;2\n"]
)
def test_labels_as_spreadsheets_save_them(tmp_path, text):
    (tmp_path / "a.csv").write_text(text)
    assert read_array(tmp_path / "a.csv").ravel().tolist() == [0, 1, 2]


def test_a_scene_column_groups_rows_and_a_bad_cell_is_named(tmp_path):
    (tmp_path / "a.csv").write_text("Scene,Frame,a,b\nz,0,1,2\ny,0,5,6\nz,1,3,4\ny,1,7,8\n")
    assert read_array(tmp_path / "a.csv").ravel().tolist() == list(range(1, 9))
    for text, words in (
        ("1,2\n3,#N/A\n5,6", "row 2, holds '#N/A'"),
        ("1,\n3,4\n5,6", "row 1, holds ''"),
        ("a,b,label\n3,4,1\n5,6,0", "outputs and no labels"),
    ):
        (tmp_path / "a.csv").write_text(text)
        with pytest.raises(wpjax.InputError, match=words):
            read_array(tmp_path / "a.csv")


def test_gtsrb_as_its_makers_lay_it_out_with_our_split(tmp_path, unpack):
    ours = wpjax.read_folder(unpack("gtsrb"))
    listed = Path(__file__).parents[1] / "experiments" / "gtsrb_split.csv"
    expected = {"{:0>5}/{:0>5}".format(*x.name.split("/")[-1].split("-")): x.split for x in ours}
    assert dict(list(csv.reader(listed.read_text().splitlines()))[1:]) == expected

    root = tmp_path / "GTSRB/Final_Training/Images"
    for label, track, count in ((0, 0, 30), (0, 1, 12), (0, 99, 30), (2, 0, 30)):
        write_frames(root / f"{label:05d}", [f"{track:05d}_{i:05d}.ppm" for i in range(count)])
    (root / "00000/GT-00000.csv").touch()
    data = wpjax.read_scenes(f"gtsrb:{tmp_path}", 3, splits=listed)
    assert summary(data)[:2] == [
        ("00000/00000", "00000", "val", [0, 14, 29]),
        ("00000/00001", "00000", "test", [0, 6, 11]),
    ]
    for words in ("102 of GTSRB's 39,209", "41 of 43 classes", "00000/00001", "of 888 scenes"):
        assert words in " ".join(data.missing)


def test_the_real_metadata_gives_889_scenes(tmp_path, unpack):
    shutil.copytree(unpack("formats") / "imagenet-vid-robust/metadata", tmp_path / "metadata")
    for frame in json.loads((tmp_path / "metadata/labels.json").read_text()):
        (tmp_path / frame).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / frame).touch()
    data = wpjax.read_scenes(f"imagenet-vid:{tmp_path}")
    assert (len(data.scenes), data.missing) == (889, [])
    assert {len(scene.frame_labels) for scene in data.scenes} == {21}
    assert sum(len(scene.frame_labels[10]) > 1 for scene in data.scenes) == 48
    assert (len(data.imagenet_map), sum(map(len, data.imagenet_map.values()))) == (30, 288)
    names = wpjax.load_model("timm/resnet18.a1_in1k").class_names
    for label in ("lion", "hamster", "zebra", "giant_panda", "red_panda", "tiger"):
        assert any(label.replace("_", " ") in names[x] for x in data.imagenet_map[label])


def test_a_pretrained_resnet_on_the_real_scene(tmp_path, unpack):
    source, model = f"imagenet-vid:{unpack('formats')}", wpjax.load_model("timm/resnet18.a1_in1k")
    results = wpjax.evaluate(source, tmp_path, model=model)
    assert "888 of 889" in results["missing"][0]
    assert "888 of 889" in (tmp_path / "report.html").read_text("utf-8")

    logits = np.asarray(model(wpjax.load_images(sorted(unpack("formats").rglob("*.JPEG")), model)))
    members = json.loads(next(unpack("formats").rglob("rev_class_idx_map.json")).read_text())
    pooled = np.stack([logits[:, members[str(i)]].max(axis=1) for i in range(30)], axis=1)
    np.testing.assert_allclose(np.load(tmp_path / "logits/base.npy"), pooled, atol=1e-4)
    assert results["accuracy"] == np.mean(pooled.argmax(axis=1) == 26) > 0.5


def test_vid_gives_a_scene_for_each_video_and_names_what_is_missing(tmp_path):
    ids = {name: key for key, name in imagenet_vid.CLASSES.items()}
    shown = [[], ["dog", "dog"], ["car", "dog"], ["car"], ["dog"]]
    for video in ("train/part/a", "train/part/cut", "val/b"):
        write_frames(tmp_path / "Data/VID" / video, [f"{i:06d}.JPEG" for i in range(5)])
        (folder := tmp_path / "Annotations/VID" / video).mkdir(parents=True)
        for number, names in enumerate(shown):
            objects = "".join(f"<object><name>{ids[x]}</name></object>" for x in names)
            (folder / f"{number:06d}.xml").write_text(f"<annotation>{objects}</annotation>")
    (tmp_path / "Data/VID/train/part/cut/000003.JPEG").unlink()
    data = wpjax.read_scenes(f"imagenet-vid:{tmp_path}")
    assert summary(data) == [
        ("train/part/a", "dog", "train", [1, 2, 4]),
        ("val/b", "dog", "val", [1, 2, 4]),
    ]
    assert data.scenes[0].frame_labels == [["dog"], ["car", "dog"], ["dog"]]
    assert "part/cut" in data.missing[0]
    assert "2 of VID's 3,862" in data.missing[1]


def test_any_label_of_a_frame_counts_as_right(tmp_path):
    def always_b(pixels):
        return np.tile([0.0, 2.0, 1.0], (len(pixels), 1))

    frames = [wpjax.Frame(Image.new("RGB", (8, 8), (i, 0, 0))) for i in range(4)]
    scene = wpjax.Scene("x", lambda: frames, "a", "test", None, [["a"], ["a", "b"], ["b"], ["c"]])
    model = wpjax.load_model(always_b, image_size=8, class_names="abc")
    assert wpjax.evaluate([scene], tmp_path, model=model)["accuracies"] == {
        "anchors": 1,
        "frames": 0.5,
        "scenes": 0,
    }


def field(number, payload):
    """A protobuf field, written by hand: a float, or bytes after their length."""
    if isinstance(payload, float):
        return bytes([number << 3 | 5]) + struct.pack("<f", payload)
    size = len(payload)
    return (
        bytes([number << 3 | 2, *([size] if size < 128 else [size & 127 | 128, size >> 7])])
        + payload
    )


def test_objectron_on_its_real_index_and_clip(tmp_path, unpack):
    shutil.copytree(unpack("formats") / "objectron/index", tmp_path / "v1/index")
    chosen = objectron.selection(tmp_path)
    assert collections.Counter(chosen.values()) == {"train": 5000, "val": 500, "test": 500}
    tests = {x for path in tmp_path.rglob("*_test") for x in path.read_text().split()}
    assert all((name in tests) == (split == "test") for name, split in chosen.items())
    with pytest.raises(wpjax.InputError, match="6,000 of 6,000 selected videos are missing"):
        wpjax.read_scenes(f"objectron:{tmp_path}")

    (folder := tmp_path / "videos/shoe/batch-25/10").mkdir(parents=True)
    shutil.copy(unpack("formats") / "objectron/samples/shoe_batch-25_10.mp4", folder / "video.MOV")
    assert "geometry.pbdata" in wpjax.read_scenes(f"objectron:{tmp_path}").missing[-1]
    projection = np.array([[1.6, 0, 0.02, 0], [0, 2.2, -0.03, 0], [0, 0, -1, -0.1], [0, 0, -1, 0]])
    views = np.tile(np.eye(4), (125, 1, 1))
    views[:, :2, :2], views[:, 0, 3] = [[0.8, -0.6], [0.6, 0.8]], np.arange(125) / 500
    points = np.random.default_rng(0).uniform([-0.3, -0.3, -3], [0.3, 0.3, -2], (9, 3))
    cloud = b"".join(field(2, b"".join(map(field, (1, 2, 3), x))) for x in points.tolist())
    cameras = (
        field(8, projection.astype("<f4").tobytes()) + field(9, x.astype("<f4").tobytes())
        for x in views
    )
    messages = [field(4, camera) + field(8, cloud) for camera in cameras]
    (folder / "geometry.pbdata").write_bytes(
        b"".join(struct.pack("<I", len(x)) + x for x in messages)
    )

    (scene,) = wpjax.read_scenes(f"objectron:{tmp_path}").scenes
    frames = list(scene.read())
    assert (scene.label, scene.split, len(frames), frames[0].image.size) == (
        "shoe",
        "test",
        20,
        (600, 800),
    )
    clip = np.c_[points, np.ones(9)] @ (projection @ views[-1]).T
    expected = np.c_[(1 + clip[:, 1::-1] / clip[:, 3:]) / 2 * [600, 800], clip[:, 3]]
    np.testing.assert_allclose(frames[-1].points, expected, rtol=1e-5)
    row, column, _ = frames[-1].camera.project(points.T[:, None])
    np.testing.assert_allclose(np.c_[column[0], row[0]] + 0.5, expected[:, :2], rtol=1e-4)
    results = wpjax.evaluate(
        f"objectron:{tmp_path}", tmp_path / "run", model=small_resnet(), methods="reproject"
    )
    assert results["paragon"]["scenes"] == 1

    (folder / "geometry.pbdata").write_bytes((folder / "geometry.pbdata").read_bytes()[:-5])
    with pytest.raises(wpjax.InputError, match="cut short"):
        list(scene.read())


def test_a_data_set_that_tensorflow_datasets_prepared(tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))  # It is read on import.
    import tensorflow_datasets as tfds

    monkeypatch.setattr(tfds.core.DatasetInfo, "initialize_from_bucket", lambda self: None)

    class Turntable(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            features = {
                "image": tfds.features.Image(shape=(8, 8, 1)),
                "kind": tfds.features.ClassLabel(names=["cup", "toy"]),
                "instance": np.int32,
                "angle": np.int32,
            }
            return tfds.core.DatasetInfo(
                builder=self, features=tfds.features.FeaturesDict(features)
            )

        def _split_generators(self, _):
            return {"train": self._generate_examples(0), "test": self._generate_examples(1)}

        def _generate_examples(self, instance):
            for key, (kind, angle) in enumerate(np.ndindex(2, 3)):
                Image.new("L", (8, 8), 100 * instance + 10 * kind + angle).save(
                    image := tmp_path / "frame.png"
                )
                yield key, {"image": image, "kind": kind, "instance": instance, "angle": angle}

    Turntable(file_format="array_record").download_and_prepare(
        download_config=tfds.download.DownloadConfig(try_download_gcs=False)
    )
    assert sorted(
        summary(wpjax.read_scenes("tfds:turntable?scene=kind,instance&label=kind&order=angle"))
    ) == [
        ("test/cup/1", "cup", "test", [100, 101, 102]),
        ("test/toy/1", "toy", "test", [110, 111, 112]),
        ("train/cup/0", "cup", "train", [0, 1, 2]),
        ("train/toy/0", "toy", "train", [10, 11, 12]),
    ]
    for query, words in (
        ("", "Name the features"),
        ("?scene=id", "no feature id"),
        ("?scene=instance&label=kind", "several labels"),
    ):
        with pytest.raises(wpjax.InputError, match=words):
            wpjax.read_scenes(f"tfds:turntable{query}")
    with pytest.raises(wpjax.InputError, match="tfds build coil100"):
        wpjax.read_scenes("tfds:coil100")
