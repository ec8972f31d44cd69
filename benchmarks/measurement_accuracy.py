"""Measurement error on generated scenes with the scale card, and false detections in FUSeg."""

import numpy as np

from annotator.analysis.measurement.aruco_marker import find_scale_card
from annotator.analysis.measurement.geometry import measure_mask
from annotator.imaging import image_io
from benchmarks.common import DATA_DIRECTORY
from tests.scenes import generate_tilted_scene

SCENE_COUNT = 25


def main() -> None:
    for size in [(1600, 1200), (800, 600)]:
        for tilt in (0, 15, 30):
            errors = []
            for seed in range(10_000, 10_000 + SCENE_COUNT):
                photo, mask, truth = generate_tilted_scene(seed + 100 * tilt, tilt, size)
                pixels, _ = image_io.decode_image(image_io.encode_image(photo))
                if (homography := find_scale_card(pixels)) is not None:
                    measured = measure_mask(mask, 1, homography)
                    errors.append(
                        [abs(getattr(measured, name) / truth[name] - 1) for name in truth]
                    )
            max_errors = ", ".join(
                f"{name} {error:.1%}" for name, error in zip(truth, np.max(errors, 0), strict=True)
            )
            print(
                f"{size[0]} px, {tilt}°: {len(errors)} of {SCENE_COUNT} cards found; "
                f"max error {max_errors}"
            )
    photos = sorted(DATA_DIRECTORY.glob("fuseg/pool/images/*"))
    false_positive_count = sum(
        find_scale_card(image_io.decode_image(path.read_bytes())[0]) is not None for path in photos
    )
    print(f"{false_positive_count} cards found in {len(photos)} photos without one")


if __name__ == "__main__":
    main()
