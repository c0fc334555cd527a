"""The CUDA path. These skip where there is no GPU."""

import numpy as np
import pytest
import torch
from support import METHODS, OPEN_SPLIT, last_logits, run_here, small_suite
from torch.nn.functional import cross_entropy

import dabench
from dabench.execution.prepare import decode_images
from dabench.suite.expand import expand
from dabench.suite.read import read_suite
from dabench.training.loop import Trainer
from dabench.training.runtime import Runtime
from dabench.training.setup import set_up

pytestmark = pytest.mark.gpu
STEPS = 30
RESNET = [{"name": "resnet18", "pretrained": False}]


class Counting(dabench.Method):
    """Its loss changes well after a graph would have been recorded."""

    calls = 0

    def loss(self, batch):
        self.calls += 1
        return (1 if self.calls < 15 else 3) * cross_entropy(self.net(batch.source).logits, batch.labels)


def train(suite, **switches):
    workload = expand(read_suite(suite), None)
    decode_images(workload.jobs, workload.indexes, print)
    (job,), runtime = workload.jobs, Runtime("cuda", **switches)
    method, feed = set_up(job.method.load(), job.spec, job.task.data, None, runtime, lambda: None)
    trainer = Trainer(method, feed, 0, runtime)
    return trainer, [trainer.losses()["loss"] for _ in trainer]


def assert_captured_equals_eager(suite):
    captured, captured_losses = train(suite, graph=True, deterministic=True)
    eager, eager_losses = train(suite, graph=False, deterministic=True)
    assert captured_losses == pytest.approx(eager_losses, rel=1e-3, abs=1e-4)
    torch.testing.assert_close(captured.method.state_dict(), eager.method.state_dict(), rtol=1e-3, atol=1e-4)
    return captured


@pytest.mark.parametrize("name", METHODS)
def test_captured_training_equals_eager_training(photos, name):
    method = {"name": name, "options": {"refresh_every": 10} if name in ("wdan", "pada", "shot") else {}}
    suite = small_suite(photos, [method], "closed" if name == "pada" else OPEN_SPLIT, {"steps": STEPS})
    assert assert_captured_equals_eager(suite).replay.graph is not None


def test_a_python_counter_runs_eagerly_and_its_line_is_named(photos):
    trainer = assert_captured_equals_eager(small_suite(photos, [Counting], train={"steps": STEPS}))
    assert trainer.replay.graph is None
    assert "self.calls" in str(trainer.replay.watch.obstacle)


@pytest.mark.parametrize("name", ["dann", "dwt", "kase"])
def test_the_compiled_bfloat16_graph_learns(photos, name):
    settings = {"steps": 60, "image_size": 64, "batch_size": 16, "precision": "auto", "optimizer": "adam", "lr": 1e-3}
    trainer, _ = train(small_suite(photos, [name], OPEN_SPLIT, settings, backbones=RESNET), compile=True)
    assert trainer.replay.graph is not None
    assert trainer.losses()["source"] < 0.5


def test_deterministic_runs_repeat_bit_for_bit(photos, tmp_path):
    settings = {"steps": STEPS, "image_size": 64, "precision": "auto", "eval_every": 10}
    suite = small_suite(photos, ["dann", "dwt", "kase"], OPEN_SPLIT, settings, backbones=RESNET)
    for folder in ("first", "second"):
        summary = run_here(suite, tmp_path / folder, devices=None, foreground=False, deterministic=True)
    for trial in summary.trials:
        assert summary.results[trial.id].graph
        assert np.array_equal(last_logits(tmp_path / "first", trial), last_logits(tmp_path / "second", trial))
