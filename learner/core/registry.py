"""The learners for photos and for cubes, by name. Importing this loads no numerical library.

To add a learner, write its class in one file and add a `LearnerSpec` below. The web server
resolves `settings_path`, so that module must not import torch.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from learner.core.errors import UserError

if TYPE_CHECKING:
    from learner.core.settings import Settings
    from learner.core.types import Learner

DEFAULT_LEARNER = "quick"
MAX_DRAFT_LABELS = 32  # encoding more would delay a draft's first proposal


def get_draft_settings(label_count: int, crop: int = 6) -> dict[str, object]:
    """Return overrides that make `quick` train on `label_count` photos within seconds.

    None of them is in the feature cache's key, so a full round reuses what the draft encoded.
    `crop` is the value of that setting, with whose square a step's cost grows.
    """
    return {
        "steps": 240,
        "batch": max(round(8 * (6 / crop) ** 2), 3),
        "learning_rate": 0.01,
        "close_ups": min(8 * label_count, 40),
    }


class UnknownLearnerError(UserError):
    def __init__(self, name: str, choices: list[str]) -> None:
        super().__init__(f"There is no learner '{name}'. Choose from: {', '.join(choices)}.")
        self.learner_name, self.choices = name, choices


@dataclass(frozen=True)
class LearnerSpec:
    """A learner's entry in a registry. Paths are `module:name`, and are imported on first use.

    Attributes:
        name: The value of `--learner`. Rounds store it.
        description: The learner's label on the project page.
        settings_path: A subclass of `Settings`.
        factory_path: A callable from (settings, class_count, cache_directory) to a `Learner`.
        defaults: Values that override the defaults of the settings class.
        can_save: Whether it can store its weights, which a round requires and `compare` does not.
    """

    name: str
    description: str
    settings_path: str
    factory_path: str
    defaults: Mapping[str, object] = field(default_factory=dict)
    can_save: bool = True


class LearnerRegistry:
    """The learners of one modality. Iteration yields their names, in order of registration."""

    def __init__(self, *specs: LearnerSpec) -> None:
        self._specs: dict[str, LearnerSpec] = {}
        for spec in specs:
            self.register(spec)

    def __iter__(self) -> Iterator[str]:
        return iter(self._specs)

    def register(self, spec: LearnerSpec) -> None:
        if spec.name in self._specs:
            raise ValueError(f"A learner named {spec.name!r} is already registered.")
        self._specs[spec.name] = spec

    def unregister(self, name: str) -> None:
        del self._specs[name]

    def get_spec(self, name: str) -> LearnerSpec:
        if name not in self._specs:
            raise UnknownLearnerError(name, list(self))
        return self._specs[name]

    def list_round_learners(self) -> list[LearnerSpec]:
        """Return the learners that a round can train and store."""
        return [spec for spec in self._specs.values() if spec.can_save]

    def build_settings(self, name: str, overrides: Mapping[str, object] | None = None) -> Settings:
        """Return the defaults of learner `name` with `overrides`, whose values may be strings."""
        spec = self.get_spec(name)
        settings_class: type[Settings] = resolve_name(spec.settings_path)
        return settings_class.parse_values(name, {**spec.defaults, **(overrides or {})})

    def create_learner(
        self,
        name: str,
        settings: Settings,
        class_count: int,
        cache_directory: Path | None = None,
        **options: Any,
    ) -> Learner:
        """Return an untrained learner. `class_count` excludes the background.

        `options`, such as `device`, are passed to the learner's factory.
        """
        factory = resolve_name(self.get_spec(settings.resolve_learner_name(name)).factory_path)
        return factory(settings, class_count, cache_directory, **options)


def _define_unet(name: str, description: str, **defaults: object) -> LearnerSpec:
    paths = "learner.core.settings:UnetFamilySettings", "learner.photo.unet:UnetLearner"
    return LearnerSpec(name, description, *paths, {"network": name, **defaults})


def _define_cube_learner(
    name: str, description: str, factory_path: str, can_save: bool = True, **defaults: object
) -> LearnerSpec:
    paths = "learner.spectral.settings:SpectralSettings", f"learner.spectral.{factory_path}"
    return LearnerSpec(name, description, *paths, {"model": name, **defaults}, can_save)


def _define_classical(name: str, description: str, class_name: str) -> LearnerSpec:
    return _define_cube_learner(
        name, description, f"classical:{class_name}", can_save=False, whitening=None
    )


PHOTO_LEARNERS = LearnerRegistry(
    LearnerSpec(
        "quick",
        "quick (minutes; recommended)",
        "learner.core.settings:QuickSettings",
        "learner.photo.quick:QuickLearner",
    ),
    LearnerSpec(
        "finetune",
        "Fine-tuned DINOv2 (slow without a GPU)",
        "learner.core.settings:FinetuneSettings",
        "learner.photo.finetune:FinetuneLearner",
    ),
    LearnerSpec(
        "sbcu",
        "SBCU-Net (also learns from unlabelled photos)",
        "learner.core.settings:SbcuSettings",
        "learner.photo.sbcu:SbcuLearner",
    ),
    LearnerSpec(
        "mean-teacher",
        "Mean Teacher",
        "learner.core.settings:MeanTeacherSettings",
        "learner.photo.mean_teacher:MeanTeacherLearner",
    ),
    _define_unet("unetpp", "U-Net++"),
    _define_unet("attention-unet", "Attention U-Net"),
    _define_unet(
        "unet",
        "U-Net as in Deepskin (hours without a GPU)",
        encoder="efficientnet_b3.ra2_in1k",
        epochs=150,
        learning_rate=1e-5,
        schedule="constant",
        loss="dice-focal",
    ),
)

CUBE_LEARNERS = LearnerRegistry(
    _define_cube_learner(
        "quick",
        "quick, with spatial context (recommended)",
        "baselines:QuickLearner",
        context=5,
        whitening=0.1,
        within_classes=True,
        noise=0.8,
        batch=256,
        learning_rate=5e-3,
    ),
    _define_cube_learner("mbnet", "MBNet", "mbnet:MbnetLearner", noise=0.1, learning_rate=0.02),
    _define_classical("knn", "k-nearest neighbours", "KnnLearner"),
    _define_classical("svm", "Support vector machine", "SvmLearner"),
    _define_classical("forest", "Random forest", "ForestLearner"),
    _define_classical("boosting", "Gradient boosting", "BoostingLearner"),
    _define_classical("lda", "Linear discriminant analysis", "LdaLearner"),
    _define_cube_learner("mlp", "Multilayer perceptron (baseline)", "baselines:MlpLearner"),
    _define_cube_learner("cnn", "1D CNN (baseline)", "baselines:CnnLearner"),
    _define_cube_learner("transformer", "Transformer (baseline)", "baselines:TransformerLearner"),
)
