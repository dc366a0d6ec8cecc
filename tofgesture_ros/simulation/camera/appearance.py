"""Procedural textures and sprites for skin, hair, clothes and the background."""

import dataclasses

import cv2
import numpy as np

from tofgesture_ros.core.types import Array
from tofgesture_ros.simulation.motion.body import Body
from tofgesture_ros.simulation.vectors import Rng, log_uniform

_HEAD_PIXELS_PER_METRE = 320


@dataclasses.dataclass(frozen=True)
class Appearance:
    """A person's brightness values, from 0 to 1, and lighting."""

    skin: float = 0.68
    hand: float = 0.72
    shirt: float = 0.25
    hair: float = 0.12
    sleeve_segments: int = 2
    """The number of an arm's three capsules that the sleeve covers."""
    facing: bool = True
    """False shows the back of the head."""
    screen_light: float = 0.0
    """The exponent of a hand's relative proximity in its brightness; negative if backlit."""
    uneven_light: float = 0.0
    """The spatial standard deviation of the logarithm of the illumination."""

    @classmethod
    def random(cls, rng: Rng, body: Body) -> "Appearance":
        """Sample a skin tone, clothes and lighting."""
        skin = rng.uniform(0.22, 0.85)
        return cls(
            skin=skin,
            hand=rng.uniform(0.08, 0.95) if body.glove else skin * rng.uniform(0.8, 1.25),
            shirt=log_uniform(rng, 0.03, 0.4) if rng.random() < 0.5 else rng.uniform(0.2, 0.95),
            hair=log_uniform(rng, 0.04, 0.6),
            sleeve_segments=int(rng.choice([0, 1, 2, 3], p=[0.08, 0.4, 0.12, 0.4])),
            screen_light=rng.uniform(-0.8, 1.5) * (rng.random() < 0.5),
            uneven_light=rng.uniform(0, 0.3),
        )


@dataclasses.dataclass(frozen=True)
class Sprite:
    """An image (rows, columns, 2) of premultiplied brightness and opacity."""

    image: Array
    origin: tuple[float, float]
    """The pixel that is anchored to the body."""
    pixels_per_metre: float


def draw_trunk(rng: Rng, body: Body, appearance: Appearance, pixels_per_metre: float) -> Sprite:
    """Draw the trunk and legs from the front, anchored at the base of the neck."""
    shape = (round(1.6 * pixels_per_metre), round(0.7 * pixels_per_metre))
    origin = np.array([0.35, 0.14]) * pixels_per_metre
    shoulder, waist, hips = abs(body.get_shoulder(0)[1]), 0.15 * body.girth, 0.285 * body.height

    def fill_polygon(right_side: list[tuple[float, float]], brightness: float) -> None:
        outline = np.array(right_side + [(-x, y) for x, y in right_side[::-1]])
        pixels = (outline * pixels_per_metre + origin).astype(np.int32)
        cv2.fillPoly(image, [pixels], (brightness, 1))

    image = np.zeros((*shape, 2), np.float32)
    legs = [(waist, hips), (waist + 0.02, hips + 0.1), (0.14, 1.45), (0.04, 1.45), (0, hips + 0.15)]
    fill_polygon(legs, rng.uniform(0.05, 0.6))
    chest = [(0.06, -0.06), (shoulder, -0.02), (shoulder + 0.03, 0.04), (waist + 0.015, 0.2)]
    fill_polygon([*chest, (waist, hips + 0.03)], appearance.shirt)
    image[..., 0] *= generate_fabric(rng, shape, pixels_per_metre)
    neck = [(0.052, -0.13), (0.06, -0.04), (0.02, rng.uniform(0, 0.09))]
    fill_polygon(neck, 0.75 * appearance.skin)
    return Sprite(cv2.GaussianBlur(image, (3, 3), 0.7), (origin[0], origin[1]), pixels_per_metre)


def draw_head(rng: Rng, appearance: Appearance, pixels_per_metre: float, facing: bool) -> Sprite:
    """Draw a head, anchored at the face centre; with `facing`, Viola-Jones detects its face."""
    shape, origin = (128, 96), np.array([48, 56])
    image = np.zeros((*shape, 2), np.float32)

    def fill_ellipse(x: float, y: float, width: float, height: float, brightness: float) -> None:
        centre = (origin + np.array([x, y]) * _HEAD_PIXELS_PER_METRE).tolist()
        size = (width * _HEAD_PIXELS_PER_METRE, height * _HEAD_PIXELS_PER_METRE)
        cv2.ellipse(image, (centre, size, 0), (brightness, 1), -1)

    skin, length = appearance.skin, rng.uniform(0, 0.06) * (rng.random() < 0.4)
    fill_ellipse(0, -0.04 + length, 0.18 + length / 2, 0.19 + 2.5 * length, appearance.hair)
    fill_ellipse(0, 0.005, 0.158, 0.215, 0.8 * skin if facing else appearance.hair)
    if facing:
        fill_ellipse(0, 0, 0.135, 0.19, skin)
        for side in (-1, 1):
            fill_ellipse(side * 0.035, -0.022, 0.05, 0.034, 0.68 * skin)
            fill_ellipse(side * 0.036, -0.04, 0.046, 0.008, 0.35 * skin)
            fill_ellipse(side * 0.034, -0.02, 0.027, 0.012, 0.22 * skin)
            fill_ellipse(side * 0.04, 0.016, 0.04, 0.03, 1.08 * skin)
        fill_ellipse(0, -0.005, 0.017, 0.065, 1.15 * skin)
        fill_ellipse(0, 0.03, 0.038, 0.012, 0.58 * skin)
        fill_ellipse(0, 0.061, 0.054, 0.013, 0.48 * skin)
    image[..., 0] *= 1 + 0.04 * generate_noise(rng, shape, 30)
    shrink = min(1.0, pixels_per_metre / _HEAD_PIXELS_PER_METRE)
    softened = cv2.GaussianBlur(image, (0, 0), max(1.0, 0.5 / shrink))
    return Sprite(softened, (float(origin[0]), float(origin[1])), _HEAD_PIXELS_PER_METRE)


def generate_noise(rng: Rng, shape: tuple[int, int], size: float, stretch: float = 1.0) -> Array:
    """Return smooth noise of about unit deviation, with features `size` pixels wide."""
    size = max(size, 1.0)
    coarse = (int(shape[0] / (size * stretch)) + 2, int(shape[1] / size) + 2)
    noise = rng.standard_normal(coarse, np.float32)
    return cv2.resize(noise, shape[::-1], interpolation=cv2.INTER_CUBIC)


def generate_fabric(rng: Rng, shape: tuple[int, int], pixels_per_metre: float) -> Array:
    """Return a fabric's folds and pattern as a brightness factor near 1."""
    folds = 1 + rng.uniform(0.03, 0.18) * generate_noise(rng, shape, 0.04 * pixels_per_metre, 2.5)
    period = max(3.0, log_uniform(rng, 0.015, 0.1) * pixels_per_metre)
    rows, columns = (np.sin(2 * np.pi * np.arange(n, dtype="f4") / period) for n in shape)
    patterns = [rows[:, None], columns[None], (rows[:, None] + columns) / 2]
    patterns.append(generate_noise(rng, shape, period / 2))
    strength = rng.uniform(0.1, 0.7) * (rng.random() < 0.4)
    return np.asarray(folds * (1 + strength * np.tanh(2 * patterns[rng.integers(4)])), np.float32)


def generate_background(rng: Rng, shape: tuple[int, int]) -> Array:
    """Return a float32 image of a wall with random furniture, windows and blinds."""
    rows, columns = shape
    image = np.full(shape, rng.uniform(0.15, 0.95), np.float32)
    for _ in range(int(log_uniform(rng, 1, 45))):
        centre = rng.uniform(0, 1, 2) * (columns, rows)
        width, height = (rows * log_uniform(rng, 0.02, 0.8) for _ in range(2))
        box = cv2.boxPoints((centre.tolist(), (width, height), rng.normal(0, 8)))
        slats = rng.integers(3, 12) if rng.random() < 0.15 else 1
        brightness = rng.uniform(0.02, 1.15)
        for slat in range(slats):
            narrowed = centre + (box - centre) * (1 / slats, 1) + (2 * slat * width / slats, 0)
            cv2.fillConvexPoly(image, narrowed.astype(np.int32), (brightness,))
    image *= 1 + 0.15 * generate_noise(rng, shape, 0.7 * rows)
    image *= 1 + log_uniform(rng, 0.005, 0.12) * generate_noise(rng, shape, log_uniform(rng, 1, 10))
    return cv2.GaussianBlur(image, (0, 0), rng.uniform(0.4, 1.0))
