"""SAM 2.1: segment a square image from a box or a point prompt."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor
from transformers import Sam2Config, Sam2Model

from learner.core.types import Pixels
from learner.runtime.batch import normalise_pixels
from learner.runtime.device import Device
from learner.runtime.pretrained_weights import SAM_NAME, SAM_ORGANISATION, get_weights_file

# It was trained at 1,024 px. On a close crop 448 px does nearly as well in a seventh of the time,
# and divides into its attention windows without padding.
SIDE = 448


class SamPredictor:
    side = SIDE

    def __init__(self, device: Device) -> None:
        weights = safetensors.torch.load_file(get_weights_file(SAM_NAME, SAM_ORGANISATION))
        config: Any = Sam2Config()  # its defaults are the tiny model's
        config.prompt_encoder_config.image_size = SIDE
        config.vision_config.backbone_feature_sizes = [[SIDE // n] * 2 for n in (4, 8, 16)]
        with torch.device("meta"):
            model: Any = Sam2Model(config)
        # The file also holds the parts that track objects in video.
        model.load_state_dict({name: weights[name] for name in model.state_dict()}, assign=True)
        self.model = model.eval().requires_grad_(False).to(device.torch_device, device.dtype)
        self.device = device

    def encode(self, pixels: Pixels) -> list[Tensor]:
        """Return the embeddings of `pixels` (SIDE, SIDE, 3). This is the expensive step."""
        image = torch.from_numpy(pixels).to(self.device.torch_device)[None].permute(0, 3, 1, 2)
        return self.model.get_image_embeddings(normalise_pixels(image).to(self.device.dtype))

    def segment(self, embeddings: list[Tensor], prompt: Sequence[float]) -> np.ndarray:
        """Return logits (SIDE / 4, SIDE / 4) for `prompt`: (x, y) or a box, from 0 to 1."""
        coordinates = torch.tensor(prompt, device=self.device.torch_device)[None, None] * SIDE - 0.5
        if len(prompt) == 4:
            output = self.model(
                image_embeddings=embeddings, input_boxes=coordinates, multimask_output=False
            )
        else:  # a point is ambiguous, so the model outputs three masks
            output = self.model(image_embeddings=embeddings, input_points=coordinates[None])
        return output.pred_masks[0, 0, output.iou_scores.argmax()].float().cpu().numpy()
