"""What the COCO and YOLO buttons of Label Studio 1.23 lose or get wrong under a given label config."""

from backend.label_studio.config.parsing import Config, Source
from backend.label_studio.config.targets import Outputs


def export_losses(config: Config) -> list[str]:
    """One sentence for each loss. None for a config whose objects all arrive once, under the right label."""
    images = [source for source in config.sources if source.tag == "image" and Outputs(config, source).controls]
    if any(source.is_list for source in images) or len({source.value for source in images}) > 1:
        return ["It offers neither format for tasks with several images."]
    return list(dict.fromkeys(loss for source in images for loss in _losses_on(config, source)))


def _losses_on(config: Config, source: Source) -> list[str]:
    controls, outputs = config.controls_on(source), Outputs(config, source)
    tags, losses = {control.tag for control in controls}, []
    for control in controls:
        name, is_output = repr(control.name), control in outputs.controls
        if control.tag in ("polygon", "brush"):
            losses.append(f"It leaves out every region of {name}, whose labels are in a separate tag.")
        elif control.shape in ("bitmask", "vector", "ellipse"):
            losses.append(f"It leaves out every region of {name}: it cannot write that shape.")
        elif control.tag == "brushlabels":
            losses.append(
                f'The masks of {name} reach only "Brush labels to COCO", which fills their holes and makes '
                "an object of each separate piece."
            )
        elif control.tag == "keypointlabels":
            losses.append(
                f"It takes {name} for a pose: COCO puts objects under a wrong label or fails, "
                "and YOLO leaves out all but boxes."
            )
        elif control.shape == "rectangle" and not is_output and (control.has_own_labels or "labels" in tags):
            losses.append(f"It counts a prompt box of {name} that was left on the image as an object.")
        elif control.rotated:
            losses.append(f"It misplaces the rotated boxes of {name}, except in YOLO's OBB format.")
        if is_output and control.has_own_labels and "labels" in tags:
            if control.shape == "rectangle":
                losses.append(f"It counts a box of {name} twice if it also has a label from the separate row.")
            else:
                losses.append(f"It keeps the old label when a region of {name} is relabelled in the separate row.")
    return losses
