"""The test's side of the stand-in models: seeing their calls, and holding them."""

import tempfile
from collections import namedtuple
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from tests.support.hooks.stand_in_models import marked
from tests.support.pictures import disc, encoded
from tests.support.processes import ROOT, Backend, wait_for

Call = namedtuple("Call", "name mark pid thread")


class StandInBackend(Backend):
    """`samdino up` with real processes and a real queue, whose workers run the stand-in models."""

    def __init__(self, *arguments, **options):
        self._folder, self._marks = tempfile.TemporaryDirectory(), count(10)
        self.folder = Path(self._folder.name)
        (self.folder / "calls").touch()
        super().__init__(*arguments, **stand_in_variables(self.folder), **options)

    def new_image(self, media, mark=None):
        """The mark and the URL of a red disc that no worker has seen."""
        number = next(self._marks)
        mark = number if mark is None else mark
        return mark, media.add(f"marked-{number}.png", encoded(marked(disc(shade=number)[0], mark)))

    def calls(self, name, mark=None):
        lines = (Call(*line.split(maxsplit=3)) for line in (self.folder / "calls").read_text().splitlines())
        return [call for call in lines if call.name == name and mark in (None, *_spellings(call.mark))]

    def wait_for_call(self, name, mark):
        return wait_for(lambda: self.calls(name, mark), every_s=0.02)[-1]

    @contextmanager
    def holding(self, name, mark):
        """Until the block ends, a call with this name on the marked image stays in the model."""
        (gate := self.folder / f"hold-{name}-{mark}").touch()
        try:
            yield
        finally:
            gate.unlink()


def stand_in_variables(folder):
    return {"PYTHONPATH": ROOT / "tests/support/hooks", "STAND_INS": folder}


def _spellings(mark):
    return (mark, int(mark)) if mark.isdecimal() else (mark,)
