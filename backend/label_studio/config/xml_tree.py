"""Reading a label config's XML within limits, with names in any case, as the editor does."""

from dataclasses import dataclass, field
from xml.parsers import expat

from backend import limits
from backend.errors import InputError


@dataclass
class Tag:
    name: str
    """In lower case, like the attribute names."""
    attributes: dict[str, str]
    offset: int
    """Where the tag starts in the UTF-8 bytes of the config."""
    children: list["Tag"] = field(default_factory=list)
    text: str = ""

    def get(self, attribute: str) -> str:
        return self.attributes.get(attribute, "").strip()

    def descendants(self) -> list["Tag"]:
        return [tag for child in self.children for tag in (child, *child.descendants())]


def read_tags(xml: str) -> list[Tag]:
    """Every tag, in document order."""
    whole = xml.encode()
    if len(whole) > limits.CONFIG_KB * 1024:
        raise InputError(f"The label config is larger than {limits.CONFIG_KB} kB. Remove labels or markup.")
    data = xml.lstrip("\ufeff \t\r\n").encode()
    parser = expat.ParserCreate("utf-8")
    path = [Tag("", {}, 0)]

    def start(name: str, attributes: dict[str, str]) -> None:
        if len(path) > limits.CONFIG_DEPTH:
            raise InputError(f"The label config nests more than {limits.CONFIG_DEPTH} tags deep. Flatten it.")
        offset = parser.CurrentByteIndex + len(whole) - len(data)
        tag = Tag(name.lower(), {key.lower(): value for key, value in attributes.items()}, offset)
        path[-1].children.append(tag)
        path.append(tag)

    def text(characters: str) -> None:
        path[-1].text += characters

    def doctype(*_: object) -> None:
        raise InputError("The label config has a DOCTYPE, and entities are never expanded. Remove it.")

    parser.buffer_text = True
    parser.StartElementHandler, parser.EndElementHandler = start, lambda _: path.pop()
    parser.CharacterDataHandler, parser.StartDoctypeDeclHandler = text, doctype
    try:
        parser.Parse(data, True)
    except expat.ExpatError as error:
        raise InputError(
            f"The label config is not valid XML ({error}). Fix it under Settings > Labeling Interface."
        ) from None
    return path[0].descendants()
