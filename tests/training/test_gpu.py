"""Steps at `size=paper` on tensors that only claim to be on a GPU, and have no values.

Such a tensor refuses to meet one of the CPU's, or to be read. Autograd's engine and cuDNN's GRU need
a real driver, so here gradients are made up and the GRU gives zeros.
"""

from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from sed_nb.data.batches.sampler import Batches
from sed_nb.data.sources.stems import Crops, find_stems
from sed_nb.training.config import parse_settings
from sed_nb.training.loop import Stepper
from sed_nb.training.objective import Stage, Trainable
from sed_nb.training.plan import make_objective, make_plans
from sed_nb.training.separation import Mixtures, Separation

CUDA = torch.device("cuda", 0)
pytestmark = pytest.mark.filterwarnings("ignore:.*FakeTensor", "ignore:.*CUDA is not available")


def devices(*values):
    return {leaf.device.type for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)}


class Watch(TorchDispatchMode):
    """Lists the operations that compute on the GPU, and refuses to copy from it."""

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        assert "cuda" not in devices(args) or "cpu" not in devices(result), "a read-back"
        if (
            "cuda" in devices(args, result)
            and not operation.is_view
            and operation.namespace == "aten"
        ):
            self.operations.append(operation)
        return result


def gru(frames, state, weights, biased, layers, dropout, training, bidirectional, batch_first):
    assert devices(frames, state, weights) == {"cuda"}
    return frames.new_zeros(*frames.shape[:2], state.shape[2] * (1 + bidirectional)), state


@pytest.fixture
def take_steps(monkeypatch):
    """Takes a step early, midway and late in a run, and gives the last one's operations."""
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: True)
    monkeypatch.setattr(torch._VF, "gru", gru, raising=False)

    def take(objective, batches):
        def backward(loss):
            assert loss.is_cuda and loss.requires_grad
            for weight in objective.parameters():
                weight.grad = torch.empty_like(weight) if weight.requires_grad else None

        clip = torch.nn.utils.clip_grad_norm_
        accelerator = SimpleNamespace(
            prepare=lambda own: own, backward=backward, clip_grad_norm_=clip
        )
        monkeypatch.setattr("sed_nb.training.loop._accelerator", lambda device: accelerator)
        epoch = objective.start(batches)  # once in a run, so it may read
        objective.start = lambda _: epoch
        with FakeTensorMode(allow_non_fake_inputs=True):
            for module in objective.modules():
                for held in (module._parameters, module._buffers):
                    for name, old in held.items():
                        if old is not None:
                            new = torch.empty_strided(
                                old.shape, old.stride(), dtype=old.dtype, device=CUDA
                            )
                            held[name] = new.requires_grad_(old.requires_grad)
            stepper = Stepper(objective.train(), batches, 1e-3, 0.1)
            for step in (0, 6000, 9000):
                with Watch() as watch:
                    stepper.step(Stage(step, step / 10_000, 10_000))
        return watch.operations

    return take


@pytest.mark.parametrize(
    "settings",
    [
        {"recipe": "guided", "aux": "gap", "sedb": True},
        {"recipe": "mean_teacher"},
        {"recipe": "best", "members": 2},
    ],
    ids=lambda settings: settings["recipe"],
)
def test_a_detector_s_step_stays_on_the_gpu(take_steps, few, settings):
    common = {"size": "paper", "dataset": few, "device": "cpu", "batch": "2,2,2"}
    plan = make_plans(parse_settings(common | settings))[0]
    data = plan.clips, plan.quotas, len(plan.parts.classes), plan.cache, plan.device
    objective = make_objective(plan)
    batches = Batches(*data, plan.settings.augment, tag=objective.tag)
    batches.device = CUDA
    operations = take_steps(objective, batches)
    products = [own for own in operations if own is torch.ops.aten.baddbmm.default]
    assert len(products) == 10 * (settings["recipe"] == "best")  # all of Muon's matrices at once


@pytest.mark.parametrize("size", ["paper", "small"])
def test_a_separator_s_step_stays_on_the_gpu(take_steps, few, size):
    crops = Crops(find_stems(few / "audio"), 16000, seconds=2)
    mixtures = replace(Mixtures(crops, 2, False, 0, torch.device("cpu")), device=CUDA)
    assert take_steps(Separation(size), mixtures)


class Faulty(Trainable):
    def __init__(self, fault):
        super().__init__()
        self.weight, self.fault = torch.nn.Parameter(torch.ones(3)), fault

    def start(self, batches):
        return 1

    def forward(self, batch, stage):
        self.fault(self.weight)
        return {"loss": self.weight.sum()}


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda weight: weight + torch.ones(3), "different devices|same device"),
        (lambda weight: weight.sum().item(), "_local_scalar_dense"),
        (lambda weight: weight.nonzero(), "nonzero"),
        (lambda weight: weight.cpu(), "a read-back"),
    ],
)
def test_each_kind_of_fault_is_seen(take_steps, fault, message):
    batches = type("Nothing", (), {"device": CUDA, "__getitem__": lambda *_: None})()
    with pytest.raises(Exception, match=message):
        take_steps(Faulty(fault), batches)
