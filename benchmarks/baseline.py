"""The baseline: a DataLoader with PIL transforms, float32, eager, as most adaptation code is written.

It trains the same method classes as dabench does, so that a ratio compares the loops and nothing else.
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

import dabench
from dabench.nn import Backbone
from dabench.registry import Registry
from dabench.training.backbones import load_backbone
from dabench.trial import BackboneSpec

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class PlainBackbone(Backbone):
    def forward(self, images: Tensor) -> Tensor:
        return self.model(images)


class Pictures(Dataset):
    def __init__(self, images: dabench.Images, classes: list[str], views: list[Any]) -> None:
        numbers = {name: number for number, name in enumerate(classes)}
        self.items, self.labels, self.views = images.items, [numbers[name] for name in images.labels], views

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: int) -> tuple[list[Tensor], int, int]:
        item = self.items[index]
        image = (Image.open(item) if isinstance(item, Path) else Image.fromarray(item)).convert("RGB")
        return [view(image) for view in self.views], self.labels[index], index


def transform(recipe: dabench.Recipe, backbone: Backbone, view: str) -> transforms.Compose:
    steps: list[Any] = [transforms.Resize((recipe.stored_size, recipe.stored_size))]
    if view == "plain":
        steps.append(transforms.CenterCrop(recipe.image_size))
    elif recipe.shift:
        steps.append(transforms.RandomAffine(0, (recipe.shift, recipe.shift)))
    else:
        steps += [
            transforms.RandomResizedCrop(recipe.image_size, (recipe.crop_area, 1)),
            transforms.RandomHorizontalFlip(),
        ]
    if view == "strong":
        steps += [transforms.RandomAffine(6, scale=(0.9, 1.1)), transforms.ColorJitter(brightness=0.3)]
    normalise = transforms.Normalize(backbone.mean.flatten().tolist(), backbone.std.flatten().tolist())
    return transforms.Compose([*steps, transforms.ToTensor(), normalise])


class Loop:
    """The first trial of a suite, on all the images of its two domains."""

    def __init__(self, suite: dict[str, Any], data: Path, workers: int) -> None:
        torch.backends.cudnn.benchmark = True
        registry, benchmark = Registry(), suite["benchmarks"][0]
        dataset = registry.load("dataset", benchmark["dataset"])(data)
        method_class = registry.load("method", suite["methods"][0])
        self.recipe = recipe = dabench.Recipe(**method_class.recipe.model_dump() | dataset.train | suite["train"])
        source, target = (dataset.load(name) for name in benchmark["tasks"][0].split("->"))
        classes = sorted(set(source.train.labels))
        name = suite["backbones"][0]
        backbone = load_backbone(BackboneSpec(name=name, pretrained=name != "digits_cnn"), None, recipe.image_size)
        backbone.__class__ = PlainBackbone
        is_open = benchmark.get("split", "closed") != "closed"  # the last class then plays "unknown"
        counts, target_size = (1,) * len(classes), len(target.train.labels)
        setting = dabench.Setting("open" if is_open else "closed", len(classes) - is_open, counts, target_size, recipe)
        self.method = method_class(backbone, setting).to(DEVICE)

        def loader(images: dabench.Images, views: tuple[str, ...], training: bool) -> DataLoader:
            pictures = Pictures(images, classes, [transform(recipe, backbone, view) for view in views])
            options = {"num_workers": workers, "pin_memory": DEVICE == "cuda", "persistent_workers": training}
            return DataLoader(pictures, recipe.batch_size, shuffle=training, drop_last=training, **options)

        self.source = loader(source.train, ("weak",), True)
        self.target = loader(target.train, self.method.target_views, True)
        self.test = loader(target.test or target.train, ("plain",), False)

    def __iter__(self) -> Iterator[int]:
        method, recipe = self.method, self.recipe
        if recipe.optimizer == "adam":
            optimiser = torch.optim.Adam(method.parameters(), recipe.lr, weight_decay=recipe.weight_decay)
        else:
            optimiser = torch.optim.SGD(method.parameters(), recipe.lr / 10, 0.9, 0, recipe.weight_decay, True)
        sources, targets = _forever(self.source), _forever(self.target)
        sees_target = method.target_views and method.phases[0].target
        for step in range(recipe.steps):
            (source,), labels, _ = next(sources)
            views, _, index = next(targets) if sees_target else ([], None, labels)
            clock = torch.tensor([step, step / recipe.steps], device=DEVICE)
            source, labels, index, *views = (tensor.to(DEVICE) for tensor in (source, labels, index, *views))
            loss = sum(method.loss(dabench.Batch(*clock, 0, tuple(views), source, labels, index)).values())
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            with torch.no_grad():
                method.after_step()
            loss.item()
            yield step

    @torch.no_grad()
    def evaluate(self) -> float:
        self.method.eval()
        hits = [self.method.predict(x.to(DEVICE)).logits.argmax(1).cpu() == labels for (x,), labels, _ in self.test]
        self.method.train()
        return 100 * torch.cat(hits).float().mean().item()


def _forever(loader: DataLoader) -> Iterator[Any]:
    while True:
        yield from loader


if __name__ == "__main__":
    import tomllib

    loop = Loop(tomllib.loads(Path(sys.argv[1]).read_text()), Path(sys.argv[2]), int(sys.argv[3]))
    for taken in loop:
        if (taken + 1) % loop.recipe.eval_every == 0 or taken + 1 == loop.recipe.steps:
            print(f"accuracy {loop.evaluate():.1f}")
