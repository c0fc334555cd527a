"""Registers the built-in datasets."""

from dabench import hookimpl

CLASSES = {
    "digits": "digits:Digits",
    "folders": "folders:Folders",
    "font-digits": "font_digits:FontDigits",
    "office-caltech10": "office_caltech10:OfficeCaltech10",
    "office31": "office31:Office31",
}


@hookimpl
def dabench_datasets() -> dict[str, str]:
    return {name: f"{__name__}.{path}" for name, path in CLASSES.items()}
