import wave

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image

from robust_agent.core.errors import UserError
from robust_agent.sections.benchmarks.signal_faults import (
    IMAGE_FAULTS,
    SOUND_FAULTS,
    Range,
    perturb,
    range_of,
)

LIGHT = {"task": "multiclass", "classes": ["dark", "grey", "light"]}
IMAGES = np.random.default_rng(0).uniform(0.3, 0.5, (6, 20, 20, 3))
TONE = 0.1 * np.sin(np.arange(4000) / 5)[None]


def of_images(name, severity, images=IMAGES):
    return perturb(images, IMAGE_FAULTS[name], Range(0, 1), severity, np.random.default_rng(1))


def of_sound(name, severity):
    return perturb(TONE, SOUND_FAULTS[name], Range(-1, 1), severity, np.random.default_rng(1))


def by_brightness(images):
    return (images.reshape(len(images), -1).mean(axis=1) // 86).astype(int)


def test_image_faults_have_their_stated_sizes():
    assert (of_images("noise", 0.05) - IMAGES).std() == pytest.approx(0.05, rel=0.05)
    assert of_images("brightness", -0.2) == pytest.approx(IMAGES - 0.2)
    assert of_images("contrast", 0.75)[0].std() == pytest.approx(0.25 * IMAGES[0].std())
    assert (of_images("occlusion", 0.25) == 0).mean(axis=(1, 2, 3)) == pytest.approx(0.25)
    for turned, image in zip(of_images("rotation", 90), IMAGES, strict=True):
        assert np.allclose(turned, np.rot90(image)) or np.allclose(turned, np.rot90(image, -1))


def test_blur_spreads_a_point_within_its_own_image_and_channel():
    images = np.zeros((2, 21, 21, 3))
    images[0, 10, 10, 1] = 1
    spread = of_images("blur", 2, images)[0, :, :, 1]
    assert spread.sum() == pytest.approx(1)
    assert spread.sum(axis=0) @ (np.arange(21) - 10) ** 2 == pytest.approx(4, rel=0.01)


@pytest.mark.parametrize("name", ["blur", "rotation", "occlusion"])
def test_channels_may_come_first(name):
    first = of_images(name, 0.9, IMAGES.transpose(0, 3, 1, 2))
    assert first.transpose(0, 2, 3, 1) == pytest.approx(of_images(name, 0.9))


def test_sound_faults_have_their_stated_sizes():
    assert (of_sound("noise", 0.1) - TONE).std() == pytest.approx(0.1 * TONE.std(), rel=0.05)
    assert of_sound("gain", -20) == pytest.approx(TONE / 10)
    assert of_sound("gain", 40) == pytest.approx((100 * TONE).clip(-1, 1))
    assert of_sound("clipping", 0.75) == pytest.approx(TONE.clip(-0.025, 0.025), abs=1e-6)


@settings(max_examples=60)
@given(
    st.sampled_from(["u1", "i2", "i4", "f2", "f4"]).flatmap(
        lambda dtype: arrays(dtype, array_shapes(min_dims=3, max_dims=4), elements=st.integers(0, 255))
    ),
    st.sampled_from(list(IMAGE_FAULTS.values())),
)
def test_an_image_keeps_its_shape_type_and_range(images, fault):
    before, limits = images.copy(), range_of([images], "image")
    after = perturb(images, fault, limits, fault.severities[-1], np.random.default_rng(0))
    assert (after.shape, after.dtype) == (images.shape, images.dtype)
    assert images.min() <= after.min() <= after.max() <= images.max()
    assert (images == before).all()


def test_a_folder_of_images_of_any_size_and_mode(benchmark, tmp_path):
    for name, level in zip(LIGHT["classes"], (10, 128, 250), strict=True):
        (folder := tmp_path / "photos" / name).mkdir(parents=True)
        Image.new("L", (8, 6), level).save(folder / "a.png")
        Image.new("RGB", (5, 9), (level,) * 3).save(folder / "b.JPG")
        (folder / "._a.png").write_text("what macOS leaves behind")
    shapes = set()

    def model(images):
        shapes.add((images.shape[1:], images.dtype.name))
        return by_brightness(images)

    settings = {"kind": "image", "data": "photos", "perturbations": {"brightness": {"severities": [1]}}}
    report = benchmark({"v": model}, LIGHT, **settings)
    version = report.versions["v"]
    assert shapes == {((6, 8, 3), "uint8"), ((9, 5, 3), "uint8")}
    assert (report.data.rows, version.clean.estimate.value) == (6, 1)
    assert version.perturbations["brightness"].steps[0].estimate.value == pytest.approx(1 / 3)
    (tmp_path / "photos/grey/a.png").rename(tmp_path / "photos/dark/c.png")
    assert benchmark({"v": model}, LIGHT, **settings).data.sha256 != report.data.sha256
    (tmp_path / "photos/grey/b.JPG").write_text("no image")
    with pytest.raises(UserError, match=r"b\.JPG cannot be read"):
        benchmark({"v": model}, LIGHT, **settings)


def write_wav(path, amplitude, rate=8000):
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes(np.tile([amplitude, -amplitude], 50).astype("<i2").tobytes())


def test_wav_files_listed_in_a_table(benchmark, tmp_path):
    write_wav(tmp_path / "quiet.wav", 2**11)
    write_wav(tmp_path / "loud.wav", 2**14)
    (tmp_path / "clips.csv").write_text("file,outcome\nquiet.wav,0.0625\nloud.wav,0.5\n")
    settings = {"kind": "sound", "data": "clips.csv", "perturbations": {"gain": {"severities": [20]}}}
    peak = {"v": lambda clips: clips.max(axis=1)}
    version = benchmark(peak, {"task": "regression"}, metric="mae", **settings).versions["v"]
    assert version.clean.estimate.value == 0
    assert version.perturbations["gain"].steps[0].estimate.value == pytest.approx((0.5625 + 0.5) / 2)
    write_wav(tmp_path / "loud.wav", 2**14, rate=44100)
    with pytest.raises(UserError, match="44100 samples a second"):
        benchmark(peak, {"task": "regression"}, **settings)


def test_large_arrays_reach_the_model_in_batches_and_in_order(benchmark, tmp_path):
    levels = np.arange(70) % 3
    np.save(tmp_path / "x.npy", np.broadcast_to(100 * levels[:, None, None], (70, 256, 256)).astype(np.uint8))
    np.save(tmp_path / "y.npy", np.eye(3)[levels])
    sizes = []

    def model(images):
        sizes.append(len(images))
        return by_brightness(images)

    data = {"path": "x.npy", "outcomes": "y.npy"}
    report = benchmark({"v": model}, LIGHT, kind="image", data=data, batch_size=16, perturbations=[])
    assert (max(sizes), sum(sizes), report.versions["v"].clean.estimate.value) == (16, 70, 1)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ({"x": np.array([{}, {}]), "y": [0, 1]}, "pickled objects are never loaded"),
        ({"images": np.zeros((2, 4, 4))}, "name one of images with `inputs`"),
        ({"x": np.zeros((2, 16)), "y": [0, 1]}, "must be images by height by width"),
        ({"x": np.zeros((2, 4, 4)), "y": [0]}, "there are 2 inputs"),
        ({"x": np.zeros((2, 4, 4)), "y": [0, 7]}, "row 2: .*not one of the classes"),
        ({"x": np.zeros((2, 4, 4))}, "it has no outcomes"),
        ({"x": np.full((2, 4, 4), np.nan), "y": [0, 1]}, "NaN"),
    ],
)
def test_unusable_arrays_are_refused(benchmark, tmp_path, contents, message):
    np.savez(tmp_path / "data.npz", **contents)
    with pytest.raises(UserError, match=message):
        benchmark({"v": by_brightness}, LIGHT, kind="image", data="data.npz")
