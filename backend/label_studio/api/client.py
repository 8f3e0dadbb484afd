"""The calls that samdino makes to Label Studio."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import httpx
import msgspec

from backend.errors import LabelStudioDownError, LabelStudioError
from backend.label_studio.api.access import Access

Json = dict[str, Any]

_PAGE = 100


class NotFoundError(LabelStudioError):
    pass


class ForbiddenError(LabelStudioError):
    pass


def where(column: str, operator: str, value: int) -> Json:
    return {"filter": f"filter:tasks:{column}", "operator": operator, "type": "Number", "value": value}


def predicted_by(version: str, *, present: bool) -> Json:
    operator = "contains" if present else "not_contains"
    return {
        "filter": "filter:tasks:predictions_model_versions",
        "operator": operator,
        "type": "List",
        "value": [version],
    }


class Api:
    """Safe to share between threads. It never fetches a single task or `/next`: both would call the backend back."""

    def __init__(self, access: Access, timeout_s: float = 60) -> None:
        self.access = access
        self._client = access.client(timeout_s)

    def call(self, method: str, path: str, body: Any = None, *, files: Any = None, **params: Any) -> Any:
        content = None if body is None else msgspec.json.encode(body)
        for renew in (False, True):
            headers = self.access.headers(renew=renew) | ({"Content-Type": "application/json"} if content else {})
            with self.access.reaching():
                response = self._client.request(
                    method, path, content=content, files=files, params=params, headers=headers
                )
            # A response and its stream refer to each other. Without this, a long run holds dozens of pages of masks
            # until the garbage collector comes by.
            response.stream = httpx.ByteStream(b"")
            if response.status_code != httpx.codes.UNAUTHORIZED:
                return self._read(response, f"{method} {path}")
        raise LabelStudioError(self.access.refusal())

    def project(self, project_id: int) -> Json:
        try:
            return dict(self.call("GET", f"/api/projects/{project_id}/"))
        except NotFoundError:
            raise NotFoundError(
                f"Label Studio has no project {project_id} for this token. Its number is in its URL."
            ) from None

    def page(
        self,
        project_id: int,
        *filters: Json,
        include: str = "id,data",
        size: int = _PAGE,
        among: Sequence[int] | None = None,
    ) -> list[Json]:
        """The first tasks that pass the filters, by ascending id."""
        query: Json = {"filters": {"conjunction": "and", "items": filters}, "ordering": ["tasks:id"]}
        if among is not None:
            query["selectedItems"], size = {"all": False, "included": among}, len(among)
        nested = {"fields": "all"} if {"annotations", "predictions", "drafts"} & set(include.split(",")) else {}
        params = {
            "project": project_id,
            "page_size": size,
            "include": include,
            "resolve_uri": False,
            "query": json.dumps(query),
        }
        return list(self.call("GET", "/api/tasks/", **params, **nested)["tasks"]) if size else []

    def tasks(self, project_id: int, *filters: Json, include: str = "id,data", size: int = _PAGE) -> Iterator[Json]:
        """Pages by id, so that it stays right while the filtered set shrinks."""
        last = 0
        while tasks := self.page(project_id, *filters, where("id", "greater", last), include=include, size=size):
            yield from tasks
            last = tasks[-1]["id"]

    def ids_in_view(self, project_id: int, view_id: int) -> set[int]:
        """The tasks of a Data Manager tab."""
        if view_id not in (view["id"] for view in self.call("GET", "/api/dm/views/", project=project_id)):
            raise NotFoundError(
                f"Project {project_id} has no view {view_id}. Open the tab, and take tab= from its URL."
            )
        ids: set[int] = set()
        for number in range(1, 1 << 30):
            reply = self.call(
                "GET", "/api/tasks/", project=project_id, view=view_id, page=number, page_size=1000, include="id"
            )
            ids.update(task["id"] for task in reply["tasks"])
            if len(ids) >= reply["total"] or not reply["tasks"]:
                break
        return ids

    def _read(self, response: httpx.Response, call: str) -> Any:
        if response.is_server_error:
            raise LabelStudioDownError(f"Label Studio answered HTTP {response.status_code} to {call}. Check its log.")
        if response.status_code == httpx.codes.NO_CONTENT:
            return None
        kind = {403: ForbiddenError, 404: NotFoundError}.get(response.status_code, LabelStudioError)
        try:
            body = msgspec.json.decode(response.content)
        except msgspec.DecodeError:
            raise kind(
                f"{self.access.url} answered {call} with HTTP {response.status_code} and no JSON. "
                "Check LABEL_STUDIO_URL."
            ) from None
        if response.is_success:
            return body
        detail = body.get("validation_errors") or body.get("detail") if isinstance(body, dict) else body
        raise kind(f"Label Studio refused {call} (HTTP {response.status_code}): {str(detail)[:400]}")
