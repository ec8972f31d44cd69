"""The frozen encoder against timm's plain float32 call, on FUSeg photos, interleaved.

Run it again with ONEDNN_MAX_CPU_ISA=AVX2, which imitates a processor without bfloat16.
"""

import statistics
import time
from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
import timm
import torch

from benchmarks.common import DATA_DIRECTORY, read_image
from benchmarks.unet_step import synchronize_device
from learner.core.settings import QuickSettings
from learner.core.types import Pixels
from learner.networks.frozen_vit import get_frozen_vit
from learner.runtime.batch import normalise_pixels
from learner.runtime.device import select_device
from learner.runtime.pretrained_weights import get_pretrained_config

PHOTO_COUNT = 12
REPEAT_COUNT = 5


def main() -> None:
    name = QuickSettings.model_validate({}).frozen_encoder
    device = select_device()
    encoder = get_frozen_vit(name, device)
    timm_model: Any = timm.create_model(
        name, pretrained=True, dynamic_img_size=True, **get_pretrained_config(name)
    )
    timm_model.eval().to(device.torch_device)
    paths = sorted((DATA_DIRECTORY / "fuseg/pool/images").iterdir())[:PHOTO_COUNT]

    @torch.no_grad()
    def encode_with_timm(pixels: Pixels) -> object:
        image = torch.from_numpy(pixels).to(device.torch_device)
        return timm_model.forward_features(normalise_pixels(image.permute(2, 0, 1)[None]))

    variants: dict[str, Callable[[list[Pixels]], object]] = {
        "annotator": lambda photos: list(device.map(encoder, np.stack(photos)[:, None])),
        "plain": lambda photos: list(map(encode_with_timm, photos)),
        "plain, a photo for each core": lambda photos: list(device.map(encode_with_timm, photos)),
    }
    for view, size in [("whole photo", (448, 336)), ("close-up", (224, 224))]:
        photos: list[np.ndarray] = [cv2.resize(read_image(path)[..., ::-1], size) for path in paths]
        durations: dict[str, list[float]] = {variant: [] for variant in variants}
        for _ in range(REPEAT_COUNT):
            for variant, encode in variants.items():
                start_time = time.perf_counter()
                encode(photos)
                synchronize_device(device.torch_device)
                durations[variant].append(1000 * (time.perf_counter() - start_time) / PHOTO_COUNT)
        median_ms = {variant: statistics.median(values) for variant, values in durations.items()}
        print(
            f"{view} ({device}):",
            *(
                f"{variant} {milliseconds:.3g} ms ({milliseconds / median_ms['annotator']:.2f}×);"
                for variant, milliseconds in median_ms.items()
            ),
        )


if __name__ == "__main__":
    main()
