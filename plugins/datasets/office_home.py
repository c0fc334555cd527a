from dabench import Archive, Split, StandardDataset

CLASSES = tuple(
    """
    Alarm_Clock Backpack Batteries Bed Bike Bottle Bucket Calculator Calendar Candles Chair Clipboards Computer
    Couch Curtains Desk_Lamp Drill Eraser Exit_Sign Fan File_Cabinet Flipflops Flowers Folder Fork Glasses Hammer
    Helmet Kettle Keyboard Knives Lamp_Shade Laptop Marker Monitor Mop Mouse Mug Notebook Oven Pan Paper_Clip Pen
    Pencil Postit_Notes Printer Push_Pin Radio Refrigerator Ruler Scissors Screwdriver Shelf Sink Sneakers Soda
    Speaker Spoon TV Table Telephone ToothBrush Toys Trash_Can Webcam
    """.split()
)


class OfficeHome(StandardDataset):
    """Office-Home: 65 kinds of everyday object in four domains (Venkateswara et al., 2017)."""

    domains = ("art", "clipart", "product", "real_world")
    classes = CLASSES
    splits = {
        "open": Split(known=CLASSES[:25], target_unknown=CLASSES[25:]),
        "partial": Split(known=CLASSES[:25], source_only=CLASSES[25:]),
        "universal": Split(known=CLASSES[:10], source_only=CLASSES[10:15], target_unknown=CLASSES[15:]),
    }
    folders = ("office-home", "OfficeHomeDataset_10072016", "OfficeHomeDataset")
    aliases = {"real_world": ("real",)}
    sizes = {"art": (2427,), "clipart": (4365,), "product": (4439,), "real_world": (4357,)}
    archives = (Archive("OfficeHomeDataset_10072016.zip"),)
    homepage = "https://www.hemanthdv.org/officeHomeDataset.html"
    credit = (
        "Venkateswara, Eusebio, Chakraborty and Panchanathan. "
        "Deep Hashing Network for Unsupervised Domain Adaptation. CVPR 2017"
    )
    terms = "non-commercial research and education"
