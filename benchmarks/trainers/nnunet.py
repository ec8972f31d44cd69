"""nnU-Net v2 in 2-D, with its automatic plan, and its schedule scaled to the time limit."""

import json
import os
from pathlib import Path

import numpy as np
import torch

from benchmarks.trainers.context import TrainerContext


def main(context: TrainerContext) -> None:
    os.environ |= {
        f"nnUNet_{part}": str(context.directory / part)
        for part in ("raw", "preprocessed", "results")
    }
    os.environ |= {"nnUNet_n_proc_DA": "1"}  # planning takes it as a number of threads
    from nnunetv2.experiment_planning import plan_and_preprocess_api as planning
    from nnunetv2.imageio.natural_image_reader_writer import NaturalImage2DIO
    from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor
    from nnunetv2.run.run_training import get_trainer_from_args

    planning.extract_fingerprints([1], num_processes=1, check_dataset_integrity=False)
    planning.plan_experiments([1])
    planning.preprocess([1], configurations=["2d"], num_processes=[1])
    os.environ |= {"nnUNet_n_proc_DA": "0"}  # augment in this process, so that its CPU time counts
    torch.manual_seed(0)
    np.random.seed(0)
    cpu = torch.device("cpu")
    trainer = get_trainer_from_args("1", "2d", "all", device=cpu)
    trainer.on_train_start()
    trainer.network.train()
    start_seconds = context.get_cpu_seconds()
    step_count = 0
    while (now := context.get_cpu_seconds()) < context.time_limit:
        trainer.lr_scheduler.step(
            trainer.num_epochs * (now - start_seconds) / (context.time_limit - start_seconds)
        )
        trainer.train_step(next(trainer.dataloader_train))
        step_count += 1
    print(f"{step_count} steps of {trainer.batch_size}, {start_seconds:.0f} s setup", flush=True)

    trainer.set_deep_supervision_enabled(False)
    predictor = nnUNetPredictor(
        use_mirroring=False, perform_everything_on_device=False, device=cpu, allow_tqdm=False
    )
    predictor.manual_initialization(
        trainer.network,
        trainer.plans_manager,
        trainer.configuration_manager,
        [trainer.network.state_dict()],
        json.loads((context.dataset_directory / "dataset.json").read_bytes()),
        "nnUNetTrainer",
        None,
    )

    def predict(photo_path: Path) -> np.ndarray:
        return predictor.predict_single_npy_array(
            *NaturalImage2DIO().read_images([str(photo_path)])
        )[0]

    context.save_predictions(predict)


if __name__ == "__main__":
    main(TrainerContext())
