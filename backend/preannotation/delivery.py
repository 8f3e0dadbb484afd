"""Giving each task exactly one current prediction, although Label Studio stores every one that it is sent.

A prediction reaches Label Studio in the reply to its request, or through its API. Either way the deliverer
1. claims the task, so that nobody else delivers to it meanwhile,
2. waits until the last delivery, if there is a receipt for one, has been stored or has failed,
3. decides from what is stored, and leaves a receipt of its own.

Two facts about Label Studio shape the decisions. In the label stream, an annotator sees only the prediction in the
reply to their own request. And an editor cannot submit once the prediction that it started from has been deleted.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from backend.cancellation import Cancellation
from backend.errors import LabelStudioDownError, LabelStudioError
from backend.label_studio.protocol import Prediction, Task
from backend.preannotation.claims import RECEIPT_LIFE_S, Claims, Receipt
from backend.preannotation.identity import is_ours
from backend.preannotation.stored_predictions import StoredPrediction, StoredPredictions, TaskState

STORING_S = 0.7
"""About how long Label Studio takes to store the reply to one opened task."""
STORING_EACH_S = 0.06
"""And how much longer for each further task in a reply."""
LATE_S = 4
"""A delivery that still does not show this long after it was expected has failed."""
_POLL_S = 0.1


@dataclass(frozen=True)
class Snapshot:
    """A task's state as a bulk run has read it, which saves reading it again if nobody has delivered since."""

    state: TaskState
    read_at: float


class _ClaimedError(Exception):
    """Somebody else is delivering to the task."""


@dataclass
class Delivery:
    """For one version of one project. Make it when the config is read. Safe to share between threads."""

    claims: Claims
    stored: StoredPredictions | None
    """None without an API key. Then receipts are all that there is to go by, and stale predictions stay."""
    version: str
    caller: Cancellation = field(default_factory=Cancellation)

    def __post_init__(self) -> None:
        self.started_at = self.claims.now()

    def reply_to_opened(self, task: Task, predict: Callable[[], Prediction]) -> Prediction | None:
        """What to answer when a person opens the task. None if Label Studio has it, or gets it in another way."""
        assert task.id is not None
        with self.claims.claim(task.id, self._wait):
            receipt = self.claims.receipt(task.id)
            if self._is_outdated(receipt):
                return None
            has_ours = any(is_ours(one.model_version) for one in task.predictions or [])
            state = self._state_if_readable(task, receipt) if receipt or has_ours else None
            if state is None and receipt and self._was_under_way(receipt) and (task.overlap or 1) == 1:
                # Label Studio asks twice for a task that is opened by its URL. It reads the stored predictions again
                # after each reply, so this request's editor gets the other's prediction once that is stored.
                self._wait_until(min(receipt.expected_by, self.claims.now() + LATE_S))
                return None
            if state and state.ours and not self._wants_another_annotator(state, receipt):
                # Nobody can be waiting for this reply in the label stream, so the stored prediction will do.
                self._converge(state, receipt, None if state.has(self.version) else predict())
                return None
            prediction = predict()
            if state:
                with suppress(LabelStudioError):  # The person still gets the prediction, and `annotate` tidies up.
                    self._renew_or_delete(state, receipt, state.ours, prediction)
            self._leave_receipt(task.id, STORING_S, to_person=True)
            return prediction

    def claim_for_batch_reply(self, task_id: int, tasks_in_reply: int) -> bool:
        """Whether a reply with many tasks may carry this one's prediction. For when `store` cannot be used."""

        def give_up() -> None:
            raise _ClaimedError

        try:
            with self.claims.claim(task_id, give_up):
                receipt = self.claims.receipt(task_id)
                if self._is_outdated(receipt) or (receipt and self._was_under_way(receipt)):
                    return False
                self._leave_receipt(task_id, STORING_S + STORING_EACH_S * tasks_in_reply)
                return True
        except _ClaimedError:
            return False

    def store(
        self, task_id: int, prediction: Prediction, snapshot: Snapshot | None = None, *, overwrite: bool = False
    ) -> None:
        """Store the prediction through the API, unless the task has a current one. It is safe to call again."""
        with self.claims.claim(task_id, self._wait):
            receipt = self.claims.receipt(task_id)
            if self._is_outdated(receipt):
                return
            if snapshot and not receipt and self.claims.now() - snapshot.read_at < RECEIPT_LIFE_S / 4:
                state: TaskState | None = snapshot.state
            else:
                state = self._settled_state(task_id, receipt)
            if state:  # Otherwise the task has been deleted.
                self._converge(state, receipt, prediction if overwrite or not state.has(self.version) else None)

    def remove_extras(self, task_id: int) -> None:
        """If the task has a current prediction, remove those others of ours that nobody needs."""
        with self.claims.claim(task_id, self._wait):
            receipt = self.claims.receipt(task_id)
            state = None if self._is_outdated(receipt) else self._settled_state(task_id, receipt)
            if state and state.has(self.version):
                self._converge(state, receipt, None)

    def _converge(self, state: TaskState, receipt: Receipt | None, new: Prediction | None) -> None:
        """Leave the task with one current prediction: `new`, or else the one that it has."""
        assert self.stored is not None
        if new is None and len(state.ours) == 1:
            return
        current = [one for one in state.ours if one.model_version == self.version]
        prediction = new or self.stored.read(current[-1].id)
        keep: StoredPrediction | None
        if parents := [one for one in state.ours if state.was_annotated_from(one)]:
            keep = parents[0]  # It cannot be deleted anyway.
        elif current:
            keep = current[-1]  # Of two copies, a person in the label stream was given the newer.
        else:
            keep = state.ours[0] if state.ours else None  # The one that the Data Manager shows.
        if new or keep not in current:
            self._write(state.id, receipt, keep, prediction)
        self._renew_or_delete(state, receipt, [one for one in state.ours if one is not keep], prediction)

    def _write(
        self, task_id: int, receipt: Receipt | None, replaced: StoredPrediction | None, prediction: Prediction
    ) -> None:
        assert self.stored is not None
        is_shown = bool(receipt and receipt.to_person)
        # Before the call, so that the next deliverer waits for it even if this process is killed during it.
        self._leave_receipt(task_id, STORING_S, to_person=is_shown)
        try:
            if replaced:
                # Changed in place, so that the task is never without one and annotations keep their link to it.
                self.stored.replace(replaced.id, prediction)
            else:
                self.stored.add(task_id, prediction)
        except LabelStudioDownError:
            self._leave_receipt(task_id, STORING_S, to_person=is_shown)  # The call may still take effect.
            raise

    def _renew_or_delete(
        self, state: TaskState, receipt: Receipt | None, extras: list[StoredPrediction], current: Prediction
    ) -> None:
        """An extra prediction is kept while an annotation or an editor may depend on it, but it is not left stale."""
        assert self.stored is not None
        for extra in extras:
            if not state.was_annotated_from(extra) and not self._may_be_open(state, receipt):
                self.stored.delete(extra.id)
            elif extra.model_version != self.version:
                self.stored.replace(extra.id, current)

    def _may_be_open(self, state: TaskState, receipt: Receipt | None) -> bool:
        """Whether an editor may be showing a prediction of this task."""
        if state.is_labeled:
            return False
        if state.people_at_work or state.overlap > 1:
            return True
        # Somebody opened the task just before the config changed, and has not drawn anything yet.
        return bool(receipt and receipt.to_person and receipt.version != self.version)

    def _wants_another_annotator(self, state: TaskState, receipt: Receipt | None) -> bool:
        people = state.people_done + state.people_at_work
        if not people and receipt and receipt.to_person and state.has(self.version):
            people = 1  # Somebody has just opened it, and has no draft yet.
        return not state.is_labeled and people < state.overlap

    def _state_if_readable(self, task: Task, receipt: Receipt | None) -> TaskState | None:
        """None without an API key that works, or if the request comes from another Label Studio than ours."""
        assert task.id is not None
        try:
            state = self.stored.state(task.id) if self.stored else None
            if state is None or state.created_at != task.created_at:
                return None
            if receipt is None or state.has(receipt.version):
                return state
            return self._settled_state(task.id, receipt)
        except LabelStudioError:
            return None

    def _settled_state(self, task_id: int, receipt: Receipt | None) -> TaskState | None:
        """What is stored, once the delivery of the receipt shows or is given up."""
        assert self.stored is not None
        while True:
            is_overdue = receipt is None or self.claims.now() > receipt.expected_by + LATE_S
            state = self.stored.state(task_id)
            if is_overdue or state is None or (receipt and state.has(receipt.version)):
                return state
            self._wait()

    def _is_outdated(self, receipt: Receipt | None) -> bool:
        """Whether somebody has delivered for a newer config than ours."""
        return bool(receipt and receipt.version != self.version and receipt.config_read_at > self.started_at)

    def _was_under_way(self, receipt: Receipt) -> bool:
        """Whether the receipt is for our version, and for a delivery that had not been stored when we started."""
        return receipt.version == self.version and receipt.expected_by > self.started_at

    def _leave_receipt(self, task_id: int, storing_s: float, *, to_person: bool = False) -> None:
        receipt = Receipt(self.version, self.started_at, self.claims.now() + storing_s, to_person)
        self.claims.leave_receipt(task_id, receipt)

    def _wait_until(self, moment: float) -> None:
        while self.claims.now() < moment:
            self._wait()

    def _wait(self) -> None:
        self.caller.sleep(_POLL_S)
