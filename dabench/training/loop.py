"""The one training loop, for every method and device."""

from collections.abc import Iterator
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from dabench.api.method import Method
from dabench.training.evaluation import inference
from dabench.training.feed import Feed, StepInputs
from dabench.training.method_state import method_state, restore_method_state
from dabench.training.optimiser import learning_rate, make_optimiser, set_learning_rate
from dabench.training.python_state import PythonState
from dabench.training.replay import Replay, Terms
from dabench.training.runtime import Runtime, backbones_in, random_state, restore_random_state

LARGEST_LOSS = 1e9
RECOMPILE_LIMIT = 256


class Diverged(Exception):
    """The loss or the predictions stopped being finite."""


class Trainer:
    """Iterate over it to train: it pauses after each step, where the caller may evaluate or save it."""

    def __init__(self, method: Method, feed: Feed, seed: int, runtime: Runtime) -> None:
        self.method, self.feed, self.seed, self.runtime = method, feed, seed, runtime
        self.recipe, self.device = feed.recipe, feed.device
        shares = list(accumulate(phase.share for phase in method.phases))
        self.bounds = [0, *(round(self.recipe.steps * share / shares[-1]) for share in shares)]
        self.step = 0
        self.phase = -1
        self.rate = 0.0
        self._initial = PythonState(method)
        self._sound = torch.ones((), dtype=torch.bool, device=self.device)
        self._terms: Terms = {}
        self._compiled = False

    def __iter__(self) -> Iterator[int]:
        if self.step == 0:
            self.method.train()
            with inference(self.method):
                self.method.prepare(self.feed.source)
        while self.step < self.recipe.steps:
            if self.step >= self.bounds[self.phase + 1]:
                self._enter_phase(self.phase + 1)
                continue
            start, end = self.bounds[self.phase : self.phase + 2]
            taken, every = self.step - start, self.method.refresh_every
            if (taken == 0 and self.phase > 0) or (taken > 0 and every and taken % every == 0):
                with inference(self.method):
                    self.method.refresh(self.feed.target)
                self.replay.recheck()
            progress = taken / (end - start)
            self.rate = learning_rate(self.recipe, taken, progress) * self.method.phases[self.phase].lr
            set_learning_rate(self.optimiser, self.rate)
            self.inputs.advance(taken, progress)
            self._terms = self.replay()
            self.step += 1
            yield self.step

    def _enter_phase(self, phase: int) -> None:
        method, shown = self.method, self.method.phases[phase]
        self.phase = phase
        method.enter_phase(phase)
        self.optimiser = make_optimiser(method, self.recipe, self.device)
        source_view = method.source_view if shown.source else None
        target_views = method.target_views if shown.target else ()
        self.inputs = StepInputs(self.feed, self.seed, self.step, source_view, target_views)
        self.replay = Replay(self.take_step, method, self._compile, self.runtime.captures)

    def take_step(self) -> Terms:
        """All that a graph replays. Nothing here may wait for the device."""
        self.optimiser.zero_grad()
        losses = self.method.loss(self.inputs.batch(self.phase))
        terms = {"loss": losses} if isinstance(losses, Tensor) else dict(losses)
        for name, term in terms.items():
            if not isinstance(term, Tensor) or term.dim():
                raise TypeError(f"loss() must return scalar tensors, but {name!r} is not one: take its mean")
        total = terms["loss"] = torch.stack(list(terms.values())).sum()
        total.backward()
        self.optimiser.step()
        with torch.no_grad():
            self.method.after_step()
            self._sound &= total.abs() < LARGEST_LOSS
        return {name: term.detach() for name, term in terms.items()}

    def _compile(self) -> None:
        if self.runtime.compile and not self._compiled:
            self._compiled = True
            torch._dynamo.config.recompile_limit = RECOMPILE_LIMIT  # one worker meets many architectures
            torch._dynamo.config.suppress_errors = True  # with no compiler at hand, warn and run uncompiled
            self.feed.views.compile()
            for backbone in backbones_in(self.method):
                backbone.compile(dynamic=False)

    def losses(self) -> dict[str, float]:
        """The last step's terms. This waits for the device, and raises if any step so far has diverged."""
        if not self._sound:
            raise Diverged(f"the loss was not finite, or above {LARGEST_LOSS:g}, by step {self.step}")
        return {name: float(term) for name, term in self._terms.items()}

    def learned_state(self) -> dict[str, Any]:
        return method_state(self.method, self._initial)

    def state(self) -> dict[str, Any]:
        return {
            "step": self.step,
            "phase": self.phase,
            "method": self.learned_state(),
            "optimiser": [dict(self.optimiser.state[parameter]) for parameter in self._trained()],
            "random": random_state(self.device),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.step = state["step"]
        self.method.train()
        for phase in range(state["phase"] + 1):
            self._enter_phase(phase)
        restore_method_state(self.method, state["method"], self.device)
        for parameter, saved in zip(self._trained(), state["optimiser"], strict=True):
            # Fused optimisers pair memory, not indices: the state must be laid out as its parameter is.
            self.optimiser.state[parameter] = {
                name: value.to(self.device) if name == "step" else torch.empty_like(parameter).copy_(value)
                for name, value in saved.items()
            }
        restore_random_state(state["random"], self.device)

    def _trained(self) -> list[Tensor]:
        return [parameter for group in self.optimiser.param_groups for parameter in group["params"]]
