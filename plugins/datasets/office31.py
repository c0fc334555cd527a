from dabench import Dataset, Domain, Split, read_class_folders

SHARED = (
    "back_pack",
    "bike",
    "calculator",
    "headphones",
    "keyboard",
    "laptop_computer",
    "monitor",
    "mouse",
    "mug",
    "projector",
)
SOURCE_UNKNOWN = (
    "bike_helmet",
    "bookcase",
    "bottle",
    "desk_chair",
    "desk_lamp",
    "desktop_computer",
    "file_cabinet",
    "letter_tray",
    "mobile_phone",
    "paper_notebook",
)
TARGET_UNKNOWN = (
    "pen",
    "phone",
    "printer",
    "punchers",
    "ring_binder",
    "ruler",
    "scissors",
    "speaker",
    "stapler",
    "tape_dispenser",
    "trash_can",
)
CLASSES = tuple(sorted(SHARED + SOURCE_UNKNOWN + TARGET_UNKNOWN))


class Office31(Dataset):
    """Office-31: 31 kinds of office object in three domains (Saenko et al., 2010)."""

    domains = ("amazon", "dslr", "webcam")
    splits = {
        "open-busto": Split(known=SHARED, source_unknown=SOURCE_UNKNOWN, target_unknown=TARGET_UNKNOWN),
        "open-kase": Split(
            known=SHARED,
            source_unknown=tuple(name for name in SOURCE_UNKNOWN if name != "desktop_computer"),
            target_unknown=tuple(name for name in TARGET_UNKNOWN if name != "trash_can"),
        ),
        "open-saito": Split(known=SHARED, target_unknown=TARGET_UNKNOWN),
        "open-ros": Split(known=CLASSES[:10], target_unknown=CLASSES[20:]),
        "open-tllib": Split(known=CLASSES[:20], target_unknown=CLASSES[20:]),
        "partial": Split(known=SHARED, source_only=SOURCE_UNKNOWN + TARGET_UNKNOWN),
        "universal": Split(known=SHARED, source_only=SOURCE_UNKNOWN, target_unknown=TARGET_UNKNOWN),
    }

    def load(self, domain: str) -> Domain:
        return Domain(read_class_folders(self.data / "office31" / domain / "images"))
