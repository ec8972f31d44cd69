"""A tuned smp U-Net: pretrained, in bfloat16, on crops that are mostly centred on the wound."""

import math
from pathlib import Path

import cv2
import numpy as np
import segmentation_models_pytorch as smp
import torch
from PIL import Image
from torch.nn import functional

from benchmarks.trainers.context import TrainerContext

BATCH_SIZE = 8
FOREGROUND_CROP_RATIO = 0.6
EVALUATION_FRACTIONS = (0.1, 0.25, 0.5, 0.75, 1.0)  # of the time limit


def _read_image(path: Path, scale: float) -> np.ndarray:
    image = cv2.imread(str(path), cv2.IMREAD_UNCHANGED)
    assert image is not None, path
    size = [32 * round(side * scale / 32) for side in image.shape[1::-1]]
    image = image[..., 2::-1] if image.ndim == 3 else image * np.uint8(255)
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA)


def _sample_crop(
    pixels: np.ndarray, mask: np.ndarray, side: int, rng: np.random.Generator
) -> np.ndarray:
    """Return an augmented crop of shape (side, side, 4) in [0, 1]. Channel 3 is the mask."""
    centre = rng.uniform(0.25, 0.75, 2) * mask.shape[::-1]
    if (
        rng.random() < FOREGROUND_CROP_RATIO
        and (foreground_points := cv2.findNonZero(mask)) is not None
    ):
        centre = rng.choice(foreground_points).ravel() + rng.uniform(-0.3, 0.3, 2) * side
    matrix: np.ndarray = cv2.getRotationMatrix2D(
        centre.tolist(), rng.uniform(0, 360), math.exp(rng.normal(0, 0.2))
    )
    matrix[:, 2] += side / 2 - centre
    crop = cv2.warpAffine(
        np.dstack([pixels, mask]), matrix, (side, side), borderMode=cv2.BORDER_REFLECT_101
    )
    crop = crop[:, :: rng.choice([1, -1])] / np.float32(255)
    crop[..., :3] **= math.exp(rng.normal(0, 0.15))
    crop[..., :3] *= np.exp(rng.normal(0, 0.1) + rng.normal(0, 0.04, 3))
    return crop.clip(0, 1)


def main(
    context: TrainerContext, encoder: str, scale: float, crop: int, learning_rate: float
) -> None:
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    examples = [
        (
            _read_image(context.dataset_directory / "imagesTr" / f"{mask.stem}_0000.png", scale),
            _read_image(mask, scale),
        )
        for mask in sorted((context.dataset_directory / "labelsTr").iterdir())
    ]
    network = smp.Unet(f"tu-{encoder}", encoder_weights=True).to(memory_format=torch.channels_last)
    optimiser = torch.optim.AdamW(network.parameters(), learning_rate, fused=True)
    dice = smp.losses.DiceLoss("binary")
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])

    def forward(images: torch.Tensor) -> torch.Tensor:
        with torch.autocast("cpu", enabled=torch.cpu._is_avx512_bf16_supported()):
            return network(((images - mean) / std).permute(0, 3, 1, 2)).float()

    @torch.no_grad()
    def predict(photo_path: Path) -> np.ndarray:
        logits = forward(torch.from_numpy(_read_image(photo_path, scale))[None] / 255)
        with Image.open(photo_path) as photo:
            size = photo.size[::-1]
        return (functional.interpolate(logits, size, mode="bilinear")[0, 0] > 0).numpy()

    start_seconds = context.get_cpu_seconds()
    step_count = 0
    for stop_fraction in EVALUATION_FRACTIONS:
        network.train()
        while (now := context.get_cpu_seconds()) < stop_fraction * context.time_limit:
            progress_fraction = (now - start_seconds) / (context.time_limit - start_seconds)
            optimiser.param_groups[0]["lr"] = (
                learning_rate
                * min(progress_fraction / 0.05, 1)
                * (1 + math.cos(math.pi * progress_fraction))
                / 2
            )
            sampled = [examples[index] for index in rng.integers(len(examples), size=BATCH_SIZE)]
            crops = [_sample_crop(pixels, mask, crop, rng) for pixels, mask in sampled]
            batch = torch.from_numpy(np.stack(crops))
            logits = forward(batch[..., :3])
            masks = batch[:, None, ..., 3].contiguous()
            loss = dice(logits, masks) + functional.binary_cross_entropy_with_logits(logits, masks)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            step_count += 1
        network.eval()
        context.save_predictions(predict)
    print(f"{step_count} steps of {BATCH_SIZE}, {start_seconds:.0f} s setup", flush=True)


if __name__ == "__main__":
    trainer_context = TrainerContext()
    main(trainer_context, **trainer_context.settings)
