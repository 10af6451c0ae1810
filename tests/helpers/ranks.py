"""What test_distributed.py runs, in one process and under torchrun: ranks.py DATASET FOLDER."""

import math
import os
import signal
import sys
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from unittest.mock import patch

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from sed_nb.core.user_error import UserError
from sed_nb.data.features import cache
from sed_nb.training import loop
from sed_nb.training.loop import state
from sed_nb.training.train import train

RANK = int(os.environ.get("RANK", 0))
# Five clips: the first process gets the strong one and a weak one, the second the other three.
COMMON = {"batch": "1,2,2", "clip_seconds": 2, "device": "cpu", "front_end": "mel_40ms"}
COMMON |= {"decoding": "paper", "augment": "shift_uniform"}
RECIPES = {
    "guided": {"channels": "4,4,8", "teacher_channels": "4,4,4,4,4", "aux": "gap", "sedb": True},
    "mean_teacher": {"channels": "4,4", "exponent_penalty": 0.1},
    "best": {"channels": "4,4,8,32", "augment": "warp,filter,mix,reverb,mask"},
}


def settings(dataset, recipe, run_dir, **more):
    return (
        COMMON | RECIPES[recipe] | {"dataset": dataset, "recipe": recipe, "run_dir": run_dir} | more
    )


def first_gradients(dataset, recipe, run_dir):
    """The first step's gradients and the weights after it, in float32 and with no noise.

    ReLU is made smooth, or rounding would decide whether an input near zero has a gradient.
    """
    seen = []

    def keep(optimiser, *_):
        if not seen:  # Muon steps AdamW too
            seen.extend(weight.grad.clone() for weight in optimiser.param_groups[0]["params"])

    with ExitStack() as stack:
        stack.enter_context(patch("torch.randn_like", torch.zeros_like))
        stack.enter_context(patch("torch.nn.ReLU", torch.nn.SiLU))
        stack.enter_context(patch.object(loop, "fast_dtype", lambda _: torch.float32))
        stack.enter_context(register_optimizer_step_pre_hook(keep))
        run = train(settings(dataset, recipe, run_dir, steps=1, dropout=0))
    weights = run.detector.network.state_dict()
    return seen, [value for name, value in weights.items() if "running" in name]


def at_step(step, action):
    """Do `action` to the optimiser at a step, in the second process alone."""
    steps = count(1)
    return register_optimizer_step_pre_hook(
        lambda optimiser, *_: action(optimiser) if next(steps) == step and RANK else None
    )


def spoil(optimiser):
    optimiser.param_groups[0]["params"][0].data.fill_(math.nan)


def scenarios(dataset, folder):
    seen = {recipe: first_gradients(dataset, recipe, folder / recipe) for recipe in RECIPES}
    short = settings(dataset, "mean_teacher", folder / "resumed", steps=6)
    with at_step(3, lambda _: signal.raise_signal(signal.SIGINT)):
        seen["stopped at"] = train(short).metrics["train_steps"]
    train(short)
    train(short | {"run_dir": folder / "undisturbed"})

    steps = []
    with register_optimizer_step_pre_hook(lambda *_: steps.append(1)):
        train(settings(dataset, "guided", folder / "timed", minutes=0.01 + RANK / 60))
    seen["timed steps"] = len(steps)

    for name, changes in [("diverged", {"run_dir": folder / "nan"}), ("taken", {"seed": 1})]:
        try:
            with at_step(2, spoil):
                train(short | changes)
        except UserError as error:
            seen[name] = str(error)
    return seen


if __name__ == "__main__":
    dataset, folder = map(Path, sys.argv[1:])
    with (
        patch.object(cache, "_write", wraps=cache._write) as cached,
        patch.object(state, "write_bytes", wraps=state.write_bytes) as saved,
    ):
        seen = scenarios(dataset, folder)
    seen |= {"cached": cached.call_count, "saved": saved.call_count}
    torch.save(seen, folder / f"rank{RANK}.pt")
