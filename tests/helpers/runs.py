"""Runs that are as small as they can be."""

TINY = {
    "guided": {"channels": "4,4,8", "teacher_channels": "4,4,4,4,4", "aux": "gap", "sedb": True},
    "mean_teacher": {"channels": "4,4,4,4,4,4,4", "augment": "atr,shift", "checkpoint": "best"},
    "best": {"channels": "4,4,8,32"},
}


def tiny(dataset, recipe="guided", **settings):
    common = {"dataset": dataset, "recipe": recipe, "batch": "2,2,2", "clip_seconds": 2, "steps": 3}
    return common | {"device": "cpu"} | TINY[recipe] | settings


def weights(run):
    return (run.folder / "weights.safetensors").read_bytes()
