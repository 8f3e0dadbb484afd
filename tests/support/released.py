"""Label configs that people have annotations in, and results as the editor stores them."""

from label_studio_sdk.converter.brush import mask2rle

LABEL_TAGS = '<Label value="cat"/><Label value="dog"/>'


def released_config(output):
    """The templates of 0.1.0. `output` is Brush, Polygon or Rectangle."""
    prompt_box = '<Rectangle name="prompt_box" toName="image" smart="true" smartOnly="true"/>'
    name = {"Brush": "mask", "Polygon": "polygon", "Rectangle": "box"}[output]
    return (
        f'<View><Labels name="label" toName="image">{LABEL_TAGS}</Labels><Image name="image" value="$image"/>'
        '<KeyPoint name="point" toName="image" smart="true" smartOnly="true"/>'
        f'{prompt_box if output != "Rectangle" else ""}<{output} name="{name}" toName="image" smart="false"/></View>'
    )


# Laid out like the config in the docs of Label Studio's own SAM backend.
UPSTREAM_SAM = (
    f'<View><Image name="image" value="$image"/><BrushLabels name="tag" toName="image">{LABEL_TAGS}</BrushLabels>'
    f'<KeyPointLabels name="tag2" toName="image" smart="true">{LABEL_TAGS}</KeyPointLabels>'
    f'<RectangleLabels name="tag3" toName="image" smart="true">{LABEL_TAGS}</RectangleLabels></View>'
)


def region(name, geometry, *controls, size_wh=(60, 40), **fields):
    """One result for each control, which is given as its name, its type and perhaps its label."""
    size = {"original_width": size_wh[0], "original_height": size_wh[1]} if size_wh else {}
    return [
        {"id": name, "from_name": control, "to_name": "image", "type": kind, **size, **fields}
        | {"value": geometry | ({kind: labels} if labels else {})}
        for control, kind, *labels in controls
    ]


def brush(array):
    return {"format": "rle", "rle": mask2rle(array.astype("u1") * 255)}


def rectangle(x, y, width, height, rotation=0):
    return {"x": x, "y": y, "width": width, "height": height, "rotation": rotation}
