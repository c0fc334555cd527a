"""Registers the built-in validators."""

from dabench import hookimpl

CLASSES = {
    "entropy": "confidence:Entropy",
    "im": "confidence:InformationMaximisation",
    "bnm": "confidence:NuclearNorm",
    "class-ami": "class_ami:ClassAMI",
    "source-val": "source_val:SourceValidation",
    "ensv": "ensv:EnsV",
}


@hookimpl
def dabench_validators() -> dict[str, str]:
    return {name: f"{__name__}.{path}" for name, path in CLASSES.items()}
