import random
from pathlib import Path

from dabench import Dataset, Domain, Images
from dabench_plugins.datasets.digits import DIGIT_IMAGES, DIGIT_SPLITS

FONTS = (
    *(f"DejaVuSans{style}" for style in ("", "-Bold", "-Oblique", "-BoldOblique")),
    *(f"DejaVuSansMono{style}" for style in ("", "-Bold", "-Oblique")),
    *(f"DejaVuSerif{style}" for style in ("", "-Bold", "-Italic")),
    *(f"STIXGeneral{style}" for style in ("", "Bol", "Italic")),
    *("cmr10", "cmss10", "cmtt10"),
)
DRAWN_IMAGES = 2000


class FontDigits(Dataset):
    """Digits drawn from matplotlib's fonts, and scikit-learn's handwritten ones. Needs no download."""

    domains = ("fonts", "handwritten")
    splits = DIGIT_SPLITS
    train = DIGIT_IMAGES | {"image_size": 16}

    def tasks(self) -> list[str]:
        return ["fonts->handwritten"]

    def load(self, domain: str) -> Domain:
        return Domain(_drawn() if domain == "fonts" else _handwritten())


def _handwritten() -> Images:
    import numpy as np
    from sklearn.datasets import load_digits

    digits = load_digits()
    return Images((digits.images * 255 / 16).astype(np.uint8), [str(label) for label in digits.target])


def _drawn() -> Images:
    import matplotlib
    import numpy as np
    from PIL import Image, ImageDraw, ImageFont, ImageOps

    folder = Path(matplotlib.get_data_path()) / "fonts" / "ttf"
    fonts = [ImageFont.truetype(str(folder / f"{name}.ttf"), 40) for name in FONTS]
    generator = random.Random(0)
    images, labels = [], [str(number % 10) for number in range(DRAWN_IMAGES)]
    for label in labels:
        canvas = Image.new("L", (64, 64))
        ImageDraw.Draw(canvas).text((32, 32), label, 255, generator.choice(fonts), "mm")
        canvas = canvas.rotate(generator.uniform(-12, 12), Image.Resampling.BILINEAR)
        glyph = ImageOps.expand(canvas.crop(canvas.getbbox()), generator.randint(0, 3))
        images.append(np.asarray(ImageOps.pad(glyph, (16, 16), Image.Resampling.BILINEAR)))
    return Images(np.stack(images), labels)
