"""Making backbones from timm names."""

import inspect
from collections import OrderedDict
from copy import deepcopy
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from torch import nn

from dabench.errors import InputError, located, unknown_name
from dabench.nn import Backbone, bottleneck
from dabench.trial import BackboneSpec

DIGITS_CNN = "digits_cnn"


def resolve_name(name: str, published_weights: bool) -> str:
    """The name with the weight tag that timm would take for it."""
    if name == DIGITS_CNN:
        return name
    import timm  # takes seconds, which digits and frozen trials need not spend

    architecture, _, tag = name.partition(".")
    if not timm.is_model(architecture):
        raise unknown_name("backbone", architecture, [*timm.list_models(), DIGITS_CNN])
    tagged = timm.list_pretrained(f"{architecture}.*")
    if tag and name not in tagged:
        raise unknown_name("backbone tag", name, tagged)
    if tag or not published_weights:
        return name
    config = timm.models.get_pretrained_cfg(name)
    if config is None or not config.has_weights:
        raise InputError(f"timm has no weights for {name!r}: set `pretrained = false` or give `weights`")
    return f"{name}.{config.tag}" if config.tag else name


def load_backbone(spec: BackboneSpec, weights: Path | None, image_size: int) -> Backbone:
    """A new backbone on the CPU. Untrained weights are drawn from torch's generator."""
    with located(f"backbone {spec.name}"):
        if not spec.pretrained:
            return _create(spec, weights, image_size)
        return deepcopy(_create_once(spec, weights, image_size))


def _create(spec: BackboneSpec, weights: Path | None, image_size: int) -> Backbone:
    model = DigitsCNN(image_size) if spec.name == DIGITS_CNN else _timm_model(spec, weights, image_size)
    if weights:
        _load_weights(model, weights)
    config = getattr(model, "pretrained_cfg", {})
    statistics = {key: config[key] for key in ("mean", "std") if key in config}
    backbone = Backbone(model, 0, spec.pretrained, **statistics).eval()
    try:
        with torch.no_grad():  # measured, since `num_features` is wrong for many models
            backbone.width = backbone(torch.zeros(1, 3, image_size, image_size)).shape[1]
    except (RuntimeError, AssertionError, ValueError) as error:
        raise InputError(f"it does not take images of {image_size} pixels: {error}") from None
    return backbone.train()


_create_once = lru_cache(maxsize=2)(_create)


def _timm_model(spec: BackboneSpec, weights: Path | None, image_size: int) -> nn.Module:
    import timm

    config = timm.models.get_pretrained_cfg(spec.name)
    size: dict[str, Any] = {"img_size": image_size} if config and config.fixed_input_size else {}
    try:
        return timm.create_model(spec.name, pretrained=spec.pretrained and not weights, num_classes=0, **size)
    except Exception as error:  # the hub's client has many kinds of error
        raise InputError(f"it could not be loaded: {type(error).__name__}: {error}") from None


def _load_weights(model: nn.Module, path: Path) -> None:
    """Load a local file, and make sure that no tensor of the model is left as it was."""
    import timm

    try:
        state = timm.models.load_state_dict(str(path), weights_only=True)
        # A model's own module knows how to convert checkpoints, and to resize position embeddings.
        if convert := getattr(inspect.getmodule(model), "checkpoint_filter_fn", None):
            state = convert(state, model)
        missing = model.load_state_dict(state, strict=False).missing_keys
    except Exception as error:
        raise InputError(f"{path} does not hold its weights: {str(error)[:300]}") from None
    if missing:
        raise InputError(f"{path} lacks {len(missing)} of its tensors, such as {missing[0]}")


class DigitsCNN(nn.Sequential):
    """Two convolutions and two dense layers, as in the digits experiments of Roy et al. (2019)."""

    feature_info = [{"module": "stage1", "reduction": 2}, {"module": "stage2", "reduction": 4}]

    def __init__(self, image_size: int) -> None:
        def stage(inputs: int, outputs: int) -> nn.Module:
            convolution = nn.Conv2d(inputs, outputs, 5, padding=2, bias=False)
            # Pooling before the ReLU gives the same values from a quarter of the work.
            return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.MaxPool2d(2), nn.ReLU())

        dense = nn.Sequential(nn.Flatten(), bottleneck(48 * (image_size // 4) ** 2, 100), bottleneck(100, 100))
        super().__init__(OrderedDict(stage1=stage(3, 32), stage2=stage(32, 48), dense=dense))
