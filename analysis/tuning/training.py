"""The training itself."""

import math
import random
from pathlib import Path
from typing import Any

import torch
import transformers

from attnwh.analysis.options import FinetuneOptions
from attnwh.analysis.tuning.examples import Examples
from attnwh.analysis.tuning.goals import Goal
from attnwh.ingest.encode.batches import batches, pad
from attnwh.ingest.model.adapters import family_of
from attnwh.ingest.model.load_messages import quiet
from attnwh.ingest.model.onednn import fast_products
from attnwh.support.devices import choose_device
from attnwh.support.errors import AttnwhError, note
from attnwh.support.progress import progress

WARMUP, DECAY = 0.1, 0.01
POOL = 50  # batches that are sorted by length together


def train(network: Any, goal: Goal, data: Examples, work: Path, options: FinetuneOptions) -> float:
    """AdamW with a rate that rises and falls linearly. Returns the validation accuracy."""
    device = choose_device(options.device)
    adapter = family_of(network.config)(network.to(device).eval())

    # The Trainer shuffles whole batches. Its own grouping by length would not repeat its order on resuming.
    items: Any = [{"batch": batch} for batch in _by_length(data, options)]

    def collate(drawn: list[dict[str, Any]]) -> dict[str, torch.Tensor]:
        batch = pad(adapter, {at: data.train[at].alignment for item in drawn for at in item["batch"]})
        targets = [goal.targets(data.train[at], place) for at, place in zip(batch.seqs, batch.places, strict=True)]
        return batch.inputs | {name: torch.tensor([each[name] for each in targets]) for name in targets[0]}

    arguments = transformers.TrainingArguments(
        output_dir=str(work),
        num_train_epochs=options.epochs,
        learning_rate=options.learning_rate,
        per_device_train_batch_size=1,
        warmup_steps=math.ceil(WARMUP * options.epochs * len(items)),
        weight_decay=DECAY,
        seed=options.seed,
        save_steps=options.save_steps,
        save_total_limit=2,
        use_cpu=device.type == "cpu",
        report_to="none",
        disable_tqdm=True,
        remove_unused_columns=False,
        dataloader_pin_memory=False,
    )
    trainer = transformers.Trainer(network, arguments, collate, items, callbacks=[_Bar()])
    trainer.remove_callback(transformers.PrinterCallback)
    if checkpoint := _latest(work):
        note(f"Resuming from {checkpoint}.")
    with fast_products(), quiet():
        trainer.train(resume_from_checkpoint=checkpoint)
    if not all(parameter.isfinite().all() for parameter in network.parameters()):
        raise AttnwhError("Training diverged. Lower --learning-rate, and pass --replace.")
    network.eval()
    right = 0
    for batch in batches(
        adapter, dict(enumerate(example.alignment for example in data.validation)), options.batch_tokens
    ):
        with torch.inference_mode():
            output = adapter.forward(batch.inputs)
        for row, (at, place) in enumerate(zip(batch.seqs, batch.places, strict=True)):
            right += goal.is_right(data.validation[at], place, output, row)
    return right / len(data.validation)


def _by_length(data: Examples, options: FinetuneOptions) -> list[list[int]]:
    """Random batches of about equal length, so that little is padding."""
    order, size = list(range(len(data.train))), options.batch_size
    random.Random(options.seed).shuffle(order)
    pools = (order[at : at + POOL * size] for at in range(0, len(order), POOL * size))
    order = [at for pool in pools for at in sorted(pool, key=lambda at: len(data.train[at].alignment.token_ids))]
    return [order[at : at + size] for at in range(0, len(order), size)]


def _latest(work: Path) -> str | None:
    whole = [marker.parent for marker in work.glob("checkpoint-*/whole")]
    return str(max(whole, key=lambda path: int(path.name.partition("-")[2]))) if whole else None


class _Bar(transformers.TrainerCallback):
    """Shows progress, and marks each checkpoint once all of it is written."""

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.bar = progress("Training", state.max_steps, "step", initial=state.global_step)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.bar.update()

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        Path(args.output_dir, f"checkpoint-{state.global_step}", "whole").touch()

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.bar.close()
