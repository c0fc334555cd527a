"""Registers the built-in methods by import path, so that listing them does not import torch."""

from dabench import hookimpl

CLASSES = {
    "source-only": "source_only:SourceOnly",
    "adabn": "adabn:AdaBN",
    "dan": "dan:DAN",
    "dann": "dann:DANN",
    "dwt": "dwt:DWT",
    "kase": "kase:KASE",
    "osbp": "osbp:OSBP",
    "se": "se:SelfEnsembling",
    "wdan": "wdan:WDAN",
}


@hookimpl
def dabench_methods() -> dict[str, str]:
    return {name: f"{__name__}.{path}" for name, path in CLASSES.items()}
