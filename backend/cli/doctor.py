"""`samdino doctor`"""

import os
import subprocess
from itertools import chain

import typer

from backend.cli.options import OptionalProject, with_settings
from backend.cli.output import say
from backend.pool.supervisor import module_command
from backend.projects.diagnosis import BrokenLinkError, check_pool, check_project
from backend.settings import Settings

_SURVEYED = ("segmenter", "segmenter_config", "bf16_guard", "cache_dir")


@with_settings("host", "port", "url", "media_hosts", *_SURVEYED)
def doctor(settings: Settings, project: OptionalProject = None) -> None:
    """Find what is wrong. With --project, follow a click from end to end; without, try this machine's devices."""
    if project is None:
        survey = module_command("backend.worker.device_survey")
        subprocess.run(survey, env=os.environ | settings.as_variables(_SURVEYED), check=False)
        say("")
    try:
        for finding in chain(check_pool(settings), check_project(settings, project) if project else ()):
            say(f"{'warning' if finding.is_warning else 'ok':<8}{finding.link}: {finding.text}")
    except BrokenLinkError as error:
        say(f"BROKEN  {error.link}: {error}")
        raise typer.Exit(1) from None
