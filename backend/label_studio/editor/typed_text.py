"""Turning what an annotator typed into phrases to detect, each under one of the project's labels."""

import re

from backend import limits
from backend.errors import InputError
from backend.label_studio.config.parsing import Control, Label, as_phrase
from backend.label_studio.config.targets import Outputs, Query
from backend.label_studio.protocol import Entry

_Choice = tuple[Control, Control, Label]


def newest_text(entry: Entry) -> str:
    submissions = entry.value.get("text")
    text = submissions[-1] if isinstance(submissions, list) and submissions else submissions
    return text.strip() if isinstance(text, str) else ""


def read_text(entry: Entry, outputs: Outputs) -> tuple[list[Query], list[str]]:
    """The queries of the newest submission, and a complaint for each of its phrases that names no label."""
    if not (text := newest_text(entry)):
        return [], []
    if len(text) > limits.PROMPTS * limits.PHRASE_CHARACTERS:
        raise InputError("The text is too long. Type a few words for each kind of object.")
    outputs.require()
    choices = outputs.choices()
    names: dict[str, _Choice] = {}
    for choice in choices:
        for name in filter(_words, (choice[2].value, choice[2].alias, *choice[2].predicted_values)):
            names.setdefault(_singular(name), choice)
            names.setdefault(f"={as_phrase(name)}", choice)  # An exact spelling wins, so `glasses` is not `glass`.

    queries, complaints = {}, []
    for piece in _pieces(text, names):
        if found := _match(piece, names):
            phrases, choice = found
        elif len({label.value for *_, label in choices}) == 1:
            phrases, choice = (_words(piece),), choices[0]
        else:
            listed = ", ".join(list(dict.fromkeys(label.value for *_, label in choices))[:10]) or "there are none"
            complaints.append(f"{piece[:60]!r} names no label ({listed}). Type it as '{piece[:60]}: <label>'.")
            continue
        queries.update({phrase: outputs.query(phrase, *choice) for phrase in phrases if phrase})
    return list(queries.values()), complaints


def _pieces(text: str, names: dict[str, _Choice]) -> list[str]:
    """A full stop separates phrases, unless it belongs to a label such as `St. Bernard`."""
    dotted = [name for name in names if "." in name]
    pieces = []
    for part in re.split(r"[\n,;，、]", text):
        pieces += [part] if any(name in _singular(part) for name in dotted) else re.split(r"\.(?:\s|$)", part)
    return [piece.strip(" \t\r.") for piece in pieces if any(character.isalnum() for character in piece)]


def _match(piece: str, names: dict[str, _Choice]) -> tuple[tuple[str, ...], _Choice] | None:
    if choice := names.get(f"={_words(piece)}") or names.get(_singular(piece)):
        is_a_phrase = _singular(piece) in map(_singular, choice[2].predicted_values)
        return ((_words(piece),) if is_a_phrase else choice[2].phrases), choice
    for separator in ":_":  # `brown cat_cats` is how Label Studio's own Grounding DINO backend spells it.
        phrase, _, label = piece.partition(":") if separator == ":" else piece.rpartition("_")
        if _words(phrase) and (choice := names.get(f"={_words(label)}") or names.get(_singular(label))):
            return (_words(phrase),), choice
    padded = f" {_singular(piece)} "
    spans = [(start, start + len(name) + 1, name) for name in names if (start := padded.find(f" {name} ")) >= 0]
    # Take the first label that is not directly followed by another: `man` in `man with dog`, `bowl` in `dog bowl`.
    subjects = [(start, -end, name) for start, end, name in spans if all(other != end for other, *_ in spans)]
    return ((_words(piece),), names[min(subjects)[2]]) if subjects and ":" not in piece else None


def _words(text: str) -> str:
    return re.sub(r"^(an?|the|all) ", "", as_phrase(text)).strip(" .")


def _singular(text: str) -> str:
    """A stem that singular and plural share, as for `box` and `boxes` or `knife` and `knives`. It may not be a word."""
    words = _words(text)
    for ending, stem in (
        ("ies?", "y"),
        ("ves?|fe", "f"),
        ("oes?", "o"),
        (r"(?:(?<=[xz])|(?<=[cs]h)|(?<=[su]s))es?|(?<=[^\Wsu])s", ""),
    ):
        words = re.sub(rf"(?<=\w\w)(?:{ending})\b", stem, words)
    return words
