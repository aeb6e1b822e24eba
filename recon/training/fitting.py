"""The fit stage, under Lightning. Importing this takes seconds, so a run with nothing to learn never does."""

import logging
import signal
import warnings
from pathlib import Path
from typing import Any, cast

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.loggers import TensorBoardLogger
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.plugins.io import TorchCheckpointIO

from recon.geometry import Similarity
from recon.progress import progress_bar
from recon.training.checkpoints import read_checkpoint, save_checkpoint
from recon.training.learner import Learner
from recon.training.run_folder import RunFolder
from recon.training.trainer_settings import TrainerSettings


class _WholeCheckpoints(TorchCheckpointIO):
    def __init__(self, frame: Similarity) -> None:
        self._frame = frame

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        save_checkpoint(Path(path), checkpoint, self._frame)


class _SaveAndReport(Callback):
    """Saves after each tenth of the run, and shows the progress."""

    def __init__(self, path: Path, max_steps: int) -> None:
        self._path, self._interval = path, max(max_steps // 10, 1)
        self._bar = progress_bar("Fitting", "steps", max_steps)

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        self._bar.update(trainer.global_step - self._bar.n)
        if trainer.global_step % self._interval == 0 or trainer.global_step == trainer.max_steps:
            cast(Learner, pl_module).require_finite()
            trainer.save_checkpoint(self._path, weights_only=False)  # With the optimiser.

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._bar.close()


def fit(
    learner: Learner, settings: TrainerSettings, folder: RunFolder, frame: Similarity, device: torch.device
) -> None:
    """Train to `settings.max_steps`, from the folder's checkpoint if it has one."""
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    resumed = folder.checkpoint_path if folder.checkpoint_path.exists() else None
    first_step = read_checkpoint(resumed)["global_step"] if resumed else 0
    trainer = Trainer(
        accelerator=device.type,
        devices=1,
        max_steps=settings.max_steps,
        default_root_dir=folder.path,
        logger=TensorBoardLogger(folder.tensorboard_path, "", "", default_hp_metric=False, purge_step=first_step),
        log_every_n_steps=max(settings.max_steps // 200, 1),
        callbacks=[_SaveAndReport(folder.checkpoint_path, settings.max_steps)],
        # Under SLURM, Lightning would otherwise count the tasks and resume checkpoints of its own.
        plugins=[_WholeCheckpoints(frame), LightningEnvironment()],
        limit_val_batches=0,
        enable_checkpointing=False,
        enable_model_summary=False,
        enable_progress_bar=False,
    )
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="pytorch_lightning")  # Advice on loaders that we do not use.
            trainer.fit(
                learner, datamodule=learner.data_module(settings.max_steps), ckpt_path=resumed, weights_only=True
            )
    except SystemExit:  # Lightning exits with status 0 on SIGTERM, and with 1 on Ctrl-C.
        raise (SystemExit(128 + signal.SIGTERM) if trainer.received_sigterm else KeyboardInterrupt()) from None
    learner.to(device)  # Lightning leaves it on the CPU.
