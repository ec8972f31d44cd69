"""Each learner's settings and their defaults. Importing this does not load torch."""

from collections.abc import Iterable, Mapping
from typing import Literal, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from learner.core.errors import InvalidValueError


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    steps: int | None = Field(None, ge=1)  # None: from the number of labels
    batch: int = Field(16, ge=2, le=1024)
    learning_rate: float = Field(5e-3, gt=0, le=1)
    weight_decay: float = Field(0.05, ge=0)
    schedule: Literal["one-cycle", "constant", "decay"] = "one-cycle"

    @classmethod
    def parse_values(cls, learner_name: str, values: Mapping[str, object]) -> Self:
        """Validate `values`, and raise an `InvalidValueError` that names the first invalid one."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            first = error.errors()[0]
            name = first["loc"][0]
            message = f"The setting {name}={first['input']} is wrong: {first['msg']}."
            if first["type"] == "extra_forbidden":
                field_names = ", ".join(cls.model_fields)
                message = f"{learner_name} has no setting '{name}'. It has: {field_names}."
            raise InvalidValueError(str(name), message) from error

    def resolve_learner_name(self, requested_name: str) -> str:
        """Return the registry entry to instantiate: the requested one, unless a setting differs."""
        return requested_name


class PhotoSettings(Settings):
    threshold: float = Field(0.5, gt=0, lt=1)
    peak: float = Field(0.0, ge=0, lt=1)  # a component's minimum peak probability
    mirrors: int = Field(1, ge=1, le=4)  # flips averaged in test-time augmentation
    soft_labels: bool = False
    superpixels: int = Field(1000, ge=2, le=50_000)
    alpha: float = Field(1.0, ge=0)  # with soft labels: the weight of the hard labels' loss
    beta: float = Field(0.5, ge=0)  # and that of the soft labels'
    start_round: int | None = Field(None, ge=1)  # whose model is `TrainingContext.initial_weights`


# The settings of photo learners that determine the names and shapes of their weights.
ARCHITECTURE_SETTINGS = frozenset(
    [
        "network",
        "encoder",
        "frozen_encoder",
        "trainable_encoder",
        "concat_decoder",
        "edge_decoder",
        "contrastive",
    ]
)


VitName = Literal["vit_small_patch14_dinov2.lvd142m", "vit_base_patch14_dinov2.lvd142m"]
DEFAULT_VIT: VitName = "vit_small_patch14_dinov2.lvd142m"


class CloseUpSettings(PhotoSettings):
    """For a network on DINOv2's patch grid, which sees the whole photo and then close-ups."""

    patches: int = Field(768, ge=16, le=4096)  # ViT patches in a whole photo
    close_up: int = Field(16, ge=4, le=64)  # patches along a close-up's side
    looks: int = Field(4, ge=0, le=32)  # maximum close-ups in one prediction
    crop: int = Field(6, ge=4, le=64)  # patches along a training crop's side
    dropout: float = Field(0.15, ge=0, lt=1)
    peak: float = Field(0.6, ge=0, lt=1)


class StoredFeatureSettings(CloseUpSettings):
    frozen_encoder: VitName = DEFAULT_VIT
    close_ups: int = Field(900, ge=0, le=20_000)  # for training; at most 12 per label
    batch: int = Field(40, ge=2, le=1024)


def get_default_steps(label_count: int) -> int:
    """Return the number of training steps on cached features, for `label_count` labels."""
    return min(max(round(160 * label_count**0.5), 500), 3000)


class PixelSettings(PhotoSettings):
    encoder: str = Field("resnet18.a1_in1k", pattern=r"^\w[\w.-]*$")  # a timm name with its tag
    size: int = Field(256, ge=64, le=2048, multiple_of=32)
    epochs: int | None = Field(None, ge=1)  # used where `steps` is not given
    augmentation: Literal["deepskin", "sbcu", "soft-labels"] = "deepskin"  # that paper's


class QuickSettings(StoredFeatureSettings):
    pass


# How much of a trained DINOv2 each kind of device can afford. None of these changes the network.
_VIT_CPU_DEFAULTS = {"trained_blocks": 4, "batch": 6, "crop": 12}
_VIT_GPU_DEFAULTS = {"trained_blocks": 12, "batch": 32, "crop": 16}


class VitSettings(CloseUpSettings):
    """For a learner that can train DINOv2."""

    encoder_rate: float = Field(0.02, gt=0, le=1)  # scales a trainable encoder's learning rate
    trained_blocks: int = Field(_VIT_CPU_DEFAULTS["trained_blocks"], ge=0, le=12)
    layer_decay: float = Field(0.85, gt=0, le=1)  # scales the rate, for each block further down

    def get_trained_vit(self) -> str | None:
        """Return the name of the DINOv2 encoder to train, or None if these settings train none."""
        return None

    def fill_hardware_defaults(self, is_cpu: bool) -> Self:
        """Return a copy in which the unset settings of a trained DINOv2 suit the device."""
        defaults = _VIT_CPU_DEFAULTS if is_cpu else _VIT_GPU_DEFAULTS
        unset_names = defaults.keys() - self.model_fields_set if self.get_trained_vit() else set()
        return self.model_copy(update={name: defaults[name] for name in unset_names})


class FinetuneSettings(VitSettings):
    encoder: VitName = DEFAULT_VIT
    batch: int = Field(_VIT_CPU_DEFAULTS["batch"], ge=2, le=1024)
    crop: int = Field(_VIT_CPU_DEFAULTS["crop"], ge=4, le=64)
    teacher_decay: float = Field(0.99, ge=0, lt=1)

    def get_trained_vit(self) -> str:
        return self.encoder


class UnetFamilySettings(PixelSettings):
    """U-Net++ and Attention U-Net, with the soft-label paper's loss and learning rate."""

    network: Literal["unet", "unetpp", "attention-unet"]
    loss: Literal["cross-entropy", "dice-focal"] = "cross-entropy"
    batch: int = Field(8, ge=2, le=1024)
    learning_rate: float = Field(1e-3, gt=0, le=1)
    weight_decay: float = Field(0.0, ge=0)


class SemiSupervisedSettings(StoredFeatureSettings, VitSettings, PixelSettings):
    batch: int = Field(24, ge=2, le=1024)  # labelled, and as many unlabelled
    trainable_encoder: bool = False
    unlabelled: bool = True  # off: the same network on labels alone
    unlabelled_weight: float = Field(0.1, ge=0)  # w_max
    ramp_up: bool = True

    def get_trained_vit(self) -> str | None:
        return (
            self.encoder if self.trainable_encoder and self.encoder in get_args(VitName) else None
        )


class MeanTeacherSettings(SemiSupervisedSettings):
    teacher_decay: float = Field(0.99, ge=0, lt=1)


class SbcuSettings(SemiSupervisedSettings):
    concat_decoder: bool = True
    edge_decoder: bool = True
    contrastive: bool = True
    uncertainty: bool = True
    sharpening: float = Field(0.1, gt=0, le=1)  # T; 1 switches it off
    temperature: float = Field(0.1, gt=0)  # τ
    anchors: int = Field(256, ge=2, le=8192)


def parse_changes(assignments: Iterable[str]) -> dict[str, object]:
    """Parse `name=value` strings into overrides for `LearnerRegistry.build_settings`."""
    parsed: dict[str, object] = {}
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        if not equals:
            raise InvalidValueError(
                "settings", f"Write a setting as name=value, not '{assignment}'."
            )
        parsed[name.strip().lower().replace("-", "_")] = value.strip()
    return parsed
