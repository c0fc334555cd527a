"""Replayed against eager training: on a GPU, and on the CPU under an imitation of CUDA graphs."""

import numpy as np
import pytest
import torch
from graph_imitation import imitate_cuda_graphs
from support import METHODS, OPEN_SPLIT, last_logits, run_here, small_suite
from torch.nn.functional import cross_entropy

import dabench
from dabench.execution.prepare import decode_images
from dabench.nn import domain_chunks
from dabench.suite.expand import expand
from dabench.suite.read import read_suite
from dabench.training.evaluation import calibrated, predict
from dabench.training.loop import Trainer
from dabench.training.runtime import Runtime
from dabench.training.setup import set_up

STEPS = 30
RESNET = [{"name": "resnet18", "pretrained": False}]


class Counting(dabench.Method):
    """Its loss changes well after a graph would have been recorded."""

    calls = 0

    def loss(self, batch):
        self.calls += 1
        return (1 if self.calls < 15 else 3) * cross_entropy(self.net(batch.source).logits, batch.labels)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    if request.param == "cpu":
        imitate_cuda_graphs(monkeypatch)
    return request.param


def train(suite, device, **switches):
    workload = expand(read_suite(suite), None)
    decode_images(workload.jobs, workload.indexes, print)
    (job,), runtime = workload.jobs, Runtime(device, **switches)
    method, feed = set_up(job.method.load(), job.spec, job.task.data, None, runtime, lambda: None)
    trainer = Trainer(method, feed, 0, runtime)
    losses = []
    for step in trainer:
        losses.append(trainer.losses()["loss"])
        if step == trainer.recipe.steps - 2:
            with calibrated(method, feed.target, feed.device):
                predict(method, feed.test)
            trainer.replay.recheck()
    return trainer, losses


def assert_captured_equals_eager(suite, device):
    captured, captured_losses = train(suite, device, graph=True, deterministic=True)
    eager, eager_losses = train(suite, device, graph=False, deterministic=True)
    assert captured_losses == pytest.approx(eager_losses, rel=1e-3, abs=1e-4)
    torch.testing.assert_close(captured.method.state_dict(), eager.method.state_dict(), rtol=1e-3, atol=1e-4)
    return captured


@pytest.mark.parametrize("name", METHODS)
def test_captured_training_equals_eager_training(photos, device, name):
    steps = STEPS if name == "shot" else 12
    method = {"name": name, "options": {"refresh_every": 8} if name in ("wdan", "pada", "shot") else {}}
    suite = small_suite(photos, [method], "closed" if name == "pada" else OPEN_SPLIT, {"steps": steps})
    assert assert_captured_equals_eager(suite, device).replay.graph is not None


def test_a_python_counter_runs_eagerly_and_its_line_is_named(photos, device):
    trainer = assert_captured_equals_eager(small_suite(photos, [Counting], train={"steps": STEPS}), device)
    assert trainer.replay.graph is None
    assert "self.calls" in str(trainer.replay.watch.obstacle)


def test_a_tensor_replaced_between_steps_is_not_left_behind_in_the_graph(photos, device):
    class Rebinding(dabench.Method):
        refresh_every = 10

        def build(self):
            self.factor = torch.nn.Buffer(torch.ones(()))

        def refresh(self, target):
            self.factor = self.factor + 1

        def loss(self, batch):
            return self.factor * cross_entropy(self.net(batch.source).logits, batch.labels)

    suite = small_suite(photos, [Rebinding], train={"steps": 20})
    assert assert_captured_equals_eager(suite, device).replay.graph is not None


def test_a_whitened_backbone_compiles_as_one_graph(photos):
    trainer, _ = train(small_suite(photos, ["dwt"], train={"steps": 1}), "cpu")
    backbone, images = trainer.method.net.backbone, torch.rand(12, 3, 16, 16)
    with domain_chunks(backbone, 3):
        compiled = torch.compile(backbone, fullgraph=True, backend="eager")(images)
        torch.testing.assert_close(compiled, backbone(images))


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["dann", "dwt", "kase"])
def test_the_compiled_bfloat16_graph_learns(photos, name):
    settings = {"steps": 60, "image_size": 64, "batch_size": 16, "precision": "auto", "optimizer": "adam", "lr": 1e-3}
    trainer, _ = train(small_suite(photos, [name], OPEN_SPLIT, settings, backbones=RESNET), "cuda", compile=True)
    assert trainer.replay.graph is not None
    assert trainer.losses()["source"] < 0.5


@pytest.mark.gpu
def test_deterministic_runs_repeat_bit_for_bit(photos, tmp_path):
    settings = {"steps": STEPS, "image_size": 64, "precision": "auto", "eval_every": 10}
    suite = small_suite(photos, ["dann", "dwt", "kase"], OPEN_SPLIT, settings, backbones=RESNET)
    for folder in ("first", "second"):
        summary = run_here(suite, tmp_path / folder, devices=None, foreground=False, deterministic=True)
    for trial in summary.trials:
        assert summary.results[trial.id].graph
        assert np.array_equal(last_logits(tmp_path / "first", trial), last_logits(tmp_path / "second", trial))
