"""The manual against the code."""

import re
import shlex

import pytest
import typer

from backend import limits
from backend.cli.main import create_app
from backend.label_studio.config.templates import label_config
from backend.settings import Settings, variable_of
from tests.support.processes import ROOT

PAGES = {path: path.read_text("utf-8") for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
COMMANDS = typer.main.get_command(create_app()).commands


def settings_rows():
    for field, info in Settings.model_fields.items():
        flag = f"--{field.replace('_', '-')}"
        has_flag = any(flag in parameter.opts for command in COMMANDS.values() for parameter in command.params)
        default = (
            ""
            if info.default_factory or info.default in (None, "")
            else f"`{str(info.default).lower() if info.default is False else info.default}`"
        )
        yield f"| `{variable_of(field)}` | {f'`{flag}`' if has_flag else ''} | {default} | {info.description} |"


def test_the_settings_page_lists_every_setting_as_the_code_has_it():
    listed = [
        line
        for line in PAGES[ROOT / "docs/settings.md"].splitlines()
        if re.match(r"\| `[A-Z_0-9]+` \| (`--| \|)", line)
    ]
    assert listed == list(settings_rows())


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        path = (page.parent / target).resolve() if target else page
        assert path.exists(), target
        if anchor:
            assert anchor in [
                re.sub(r"[^\w -]", "", title).lower().replace(" ", "-")
                for title in re.findall(r"^#+ (.*)", PAGES[path], re.MULTILINE)
            ], anchor
    assert page.name == "README.md" or f"docs/{page.name}" in PAGES[ROOT / "README.md"]


def test_every_command_and_flag_in_the_docs_exists():
    mentions = [
        shlex.split(line)
        for text in PAGES.values()
        for line in re.findall(r"(?:`|^|bin/|front )samdino ([a-z]+(?: -[^`\n]*)?)(?:`|$)", text, re.MULTILINE)
    ]
    assert len(mentions) > 30
    for name, *arguments in mentions:
        flags = {flag for parameter in COMMANDS[name].params for flag in parameter.opts}
        assert {argument for argument in arguments if argument.startswith("--")} <= flags | {"--help"}, (
            name,
            arguments,
        )


@pytest.mark.parametrize(
    ("page", "template", "labels"),
    [("label-configs", "polygons", ["cat", "dog"]), ("video", "video", ["car", "bicycle"])],
)
def test_the_configs_shown_are_the_ones_that_connect_makes(page, template, labels):
    assert label_config(template, labels) in PAGES[ROOT / f"docs/{page}.md"]


def test_the_stated_limits_are_the_real_ones():
    stated = PAGES[ROOT / "docs/label-configs.md"].partition("## Limits")[2]
    for text in (
        f"| {limits.BODY_MB} MB |",
        f"| {limits.WAITING_REQUESTS:,} |",
        f"| {limits.CONFIG_KB // 1024} MB, {limits.CONFIG_DEPTH} tags",
        f"| {limits.PHRASES:,}, of {limits.PHRASE_CHARACTERS} ",
        f"boxes | {limits.PROMPTS} |",
        f"| {limits.IMAGE_MB} MB, {limits.IMAGE_MEGAPIXELS} MP |",
        f"| {limits.DECODED_MB // 1024} GB unpacked |",
        f"| {limits.IMAGES_PER_TASK} |",
        f"| {limits.VIDEO_MB // 1024} GB, {limits.TRACKS} tracks",
    ):
        assert text in stated
