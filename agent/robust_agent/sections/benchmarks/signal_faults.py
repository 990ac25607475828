"""Perturbations of images and of sound, a block at a time."""

from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.random import Generator

from robust_agent.core.errors import UserError
from robust_agent.features.faults import Fault, as_stored
from robust_agent.sections.benchmarks.datasets.data import Array
from robust_agent.sections.benchmarks.report import Kind


class Range(NamedTuple):
    """What a pixel or a sample can hold. Perturbed values saturate at its ends."""

    low: float
    high: float


SignalFault: TypeAlias = Fault[Callable[[Array, Range, float, Generator], Array]]


def range_of(blocks: Iterable[Array], kind: Kind) -> Range:
    """For images, that of the data, which may be 0 to 1, 0 to 255 or normalised. For sound, full scale."""
    ends = []
    for block in blocks:
        ends += [float(block.min()), float(block.max())]
        if kind == "sound":
            ends.append(1.0 if block.dtype.kind == "f" else -float(np.iinfo(block.dtype).min))
    if not np.isfinite(ends).all():
        raise UserError("the inputs hold NaN or an infinity")
    peak = max(map(abs, ends))
    return Range(-peak, peak) if kind == "sound" else Range(min(ends), max(ends))


def perturb(block: Array, fault: SignalFault, limits: Range, severity: float, random: Generator) -> Array:
    values = block.astype(np.result_type(block.dtype, np.float32))
    return as_stored(fault.apply(values, limits, severity, random).clip(*limits), block.dtype)


def _plane(images: Array) -> tuple[int, int]:
    """The axes of height and width. Channels are on whichever end is shorter."""
    return (2, 3) if images.ndim == 4 and images.shape[1] < images.shape[3] else (1, 2)


def _each(reduce: Callable[..., Array], block: Array) -> Array:
    """One value for each image or clip."""
    return reduce(block, axis=tuple(range(1, block.ndim)), keepdims=True)


def _pixel_noise(images: Array, limits: Range, severity: float, random: Generator) -> Array:
    noise: Array = random.standard_normal(images.shape, np.float32)
    return images + severity * (limits.high - limits.low) * noise


def _brightness(images: Array, limits: Range, severity: float, random: Generator) -> Array:
    return images + severity * (limits.high - limits.low)


def _contrast(images: Array, limits: Range, severity: float, random: Generator) -> Array:
    blended: Array = (1 - severity) * images + severity * _each(np.mean, images)
    return blended


def _blur(images: Array, limits: Range, severity: float, random: Generator) -> Array:
    from scipy.ndimage import gaussian_filter

    return gaussian_filter(images, severity, mode="nearest", axes=_plane(images))


def _rotation(images: Array, limits: Range, severity: float, random: Generator) -> Array:
    from scipy.ndimage import rotate

    clockwise = random.random(len(images)) < 0.5
    for chosen, angle in ((clockwise, -severity), (~clockwise, severity)):
        images[chosen] = rotate(images[chosen], angle, _plane(images), reshape=False, order=1, mode="nearest")
    return images


def _occlusion(images: Array, limits: Range, severity: float, random: Generator) -> Array:
    covered = np.True_
    for axis in _plane(images):
        size = images.shape[axis]
        side = max(1, round(size * severity**0.5))
        start = (random.random((len(images), 1)) * (size - side + 1)).astype(int)
        inside = (np.arange(size) >= start) & (np.arange(size) < start + side)
        covered = covered & np.expand_dims(inside, [a for a in range(1, images.ndim) if a != axis])
    return np.where(covered, limits.low, images)


def _sound_noise(clips: Array, limits: Range, severity: float, random: Generator) -> Array:
    loudness: Array = np.sqrt(_each(np.mean, clips**2))
    return clips + severity * loudness * random.standard_normal(clips.shape, np.float32)


def _gain(clips: Array, limits: Range, severity: float, random: Generator) -> Array:
    return clips * 10 ** (severity / 20)


def _clipping(clips: Array, limits: Range, severity: float, random: Generator) -> Array:
    ceiling = (1 - severity) * _each(np.max, np.abs(clips))
    return clips.clip(-ceiling, ceiling)


IMAGE_FAULTS: dict[str, SignalFault] = {
    "noise": Fault(_pixel_noise, "standard deviation, as a share of the range", (0.02, 0.05, 0.1, 0.2, 0.4)),
    "brightness": Fault(_brightness, "share of the range", (0.05, 0.1, 0.2, 0.3, 0.5), most=1, signed=True),
    "contrast": Fault(_contrast, "share of contrast lost", (0.2, 0.4, 0.6, 0.8, 0.9), most=1),
    "blur": Fault(_blur, "standard deviation in pixels", (0.5, 1, 2, 3, 4), most=100),
    "rotation": Fault(_rotation, "degrees", (5, 10, 20, 30, 45), most=180),
    "occlusion": Fault(_occlusion, "share of the image covered", (0.02, 0.05, 0.1, 0.2, 0.4), most=1),
}
SOUND_FAULTS: dict[str, SignalFault] = {
    "noise": Fault(_sound_noise, "RMS of the noise over that of the clip", (0.01, 0.03, 0.1, 0.3, 1)),
    "gain": Fault(_gain, "decibels", (3, 6, 12, 20, 30), most=200, signed=True),
    "clipping": Fault(_clipping, "share of the peak cut off", (0.2, 0.4, 0.6, 0.8, 0.9), most=1),
}
