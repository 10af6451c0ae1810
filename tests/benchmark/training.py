"""A recipe at the paper's size, made ready for either side to train."""

from pathlib import Path

import torch

from sed_nb.data.batches.sampler import Batches
from sed_nb.data.features.cache import FeatureCache
from sed_nb.training.config import parse_settings
from sed_nb.training.objective import Stage
from sed_nb.training.plan import make_objective, make_plans


def prepare(recipe, device):
    """Its plan, objective and batches."""
    settings = {"recipe": recipe, "size": "paper", "dataset": Path("demo").resolve()}
    plan = make_plans(parse_settings(settings | {"device": device}))[0]
    classes, cache = len(plan.parts.classes), FeatureCache(plan.clip, plan.checked)
    batches = Batches(plan.clips, plan.quotas, classes, cache, plan.device, plan.settings.augment)
    return plan, make_objective(plan).to(plan.device), batches


def repeat(step, device):
    """Take one step at each turn, or on a GPU fifty. The first turn warms up."""
    count, done = 50 if device == "cuda" else 1, 0
    while True:
        for _ in range(count):
            step(Stage(done := done + 1, 0.5, 10_000))
        if device == "cuda":
            torch.cuda.synchronize()
        yield [count]
