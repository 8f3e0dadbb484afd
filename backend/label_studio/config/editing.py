"""Changing the thresholds or the labels of a label config, and leaving the rest of it alone."""

import re
from collections.abc import Mapping, Sequence
from xml.etree import ElementTree

from backend.label_studio.config.parsing import parse_config
from backend.label_studio.config.targets import Outputs
from backend.label_studio.config.templates import COLOURS, label_colour

_TAG_NAME = re.compile(rb"<[^\s/>]+")
_ATTRIBUTE = re.compile(rb"""\s+([^\s=/>]+)\s*=\s*("[^"]*"|'[^']*')""")
_THRESHOLD = b"model_score_threshold"


def with_thresholds(xml: str, thresholds: Mapping[str, float]) -> str:
    """`thresholds` are by the spelling that results use. Each goes on the `<Label>` that pre-annotation reads."""
    config, edits = parse_config(xml), {}
    for outputs in (Outputs(config, source) for source in config.sources):
        used = {(query.target.labels_name, query.target.label) for query in outputs.queries()}
        for _, holder, label in outputs.choices():
            if (holder.name, label.stored) in used and label.stored in thresholds and label.offset is not None:
                edits[label.offset] = thresholds[label.stored]
    data = xml.encode()
    for offset, threshold in sorted(edits.items(), reverse=True):
        name = _TAG_NAME.match(data, offset)
        assert name is not None
        position, number = name.end(), f"{threshold:g}".encode()
        while (attribute := _ATTRIBUTE.match(data, position)) and attribute[1].lower() != _THRESHOLD:
            position = attribute.end()
        if attribute:
            data = data[: attribute.start(2) + 1] + number + data[attribute.end(2) - 1 :]
        else:
            data = data[:position] + b' %s="%s"' % (_THRESHOLD, number) + data[position:]
    return data.decode()


def with_labels(xml: str, labels: Sequence[str]) -> str:
    """Each list of labels becomes this one. A label that was there keeps its colour and its settings."""
    root = ElementTree.fromstring(xml, ElementTree.XMLParser(target=ElementTree.TreeBuilder(insert_comments=True)))
    for holder in root.findall(".//*[Label]"):
        present = {tag.get("value"): tag for tag in holder.findall("Label")}
        for tag in present.values():
            holder.remove(tag)
        taken = {tag.get("background") for value, tag in present.items() if value in labels}
        free_colours = (colour for colour in COLOURS if colour not in taken)
        for number, label in enumerate(labels):
            if label in present:
                holder.append(present[label])
            else:
                ElementTree.SubElement(
                    holder, "Label", value=label, background=next(free_colours, label_colour(number))
                )
    ElementTree.indent(root)
    return ElementTree.tostring(root, "unicode")
