"""Generated photos of any size, with sensor noise, so that they decode as slowly as real ones."""

from pathlib import Path

import cv2
import numpy as np

from annotator.imaging.masks import encode_mask_file
from annotator.imaging.synthetic import generate_photo
from learner.core.parallel import parallel_map

SIZE = (4000, 3000)


def generate_large_mask(
    seed: int, size: tuple[int, int] = SIZE, class_count: int = 1
) -> np.ndarray:
    mask = generate_photo(seed, num_classes=class_count)[1]
    planes = [
        cv2.resize((mask == class_id) * np.uint8(255), size) > 127
        for class_id in range(1, 1 + class_count)
    ]
    return np.maximum.reduce(
        [plane * np.uint8(class_id) for class_id, plane in enumerate(planes, 1)]
    )


def write_large_photos(
    directory: Path,
    photo_count: int,
    mask_count: int,
    size: tuple[int, int] = SIZE,
    class_count: int = 1,
) -> None:
    noise = np.random.default_rng(0).integers(0, 7, (*size[::-1], 3), np.uint8)
    directory.mkdir()

    def write_photo(seed: int) -> None:
        pixels = cv2.add(cv2.resize(generate_photo(seed, num_classes=class_count)[0], size), noise)
        cv2.imwrite(str(directory / f"{seed}.jpg"), pixels[..., ::-1])
        if seed < mask_count:
            mask = generate_large_mask(seed, size, class_count)
            (directory / f"{seed}_mask.png").write_bytes(encode_mask_file(mask, class_count))

    list(parallel_map(write_photo, range(photo_count)))
