"""samdino as a `LabelStudioMLBase` model, under the `label-studio-ml` server.

Importing this module takes over that server's routes. Release 1.0.9 would otherwise give every project the
config of the last `/setup`, answer 500 until there has been one, and log whole requests.
"""

import logging
import sys
from functools import cache
from typing import Any

import msgspec

from backend.errors import InputError
from backend.label_studio.config.parsing import parse_config
from backend.label_studio.protocol import PredictRequest, parse
from backend.logs import start_logging
from backend.server.caller import Caller
from backend.server.front import Front
from backend.server.guards import admit, admit_peer, check_size
from backend.server.routes import ROUTES, Answer, as_error, as_json
from backend.settings import Settings, read_settings

# label_studio_ml imports torch whenever it is installed. A None entry makes that import fail, which it tolerates.
_hide_torch = sys.modules.setdefault("torch", None) is None  # type: ignore[arg-type]
try:
    import flask
    from label_studio_ml import api
    from label_studio_ml.model import LabelStudioMLBase
finally:
    if _hide_torch:
        del sys.modules["torch"]


@cache
def _settings() -> Settings:
    return read_settings()


@cache
def _front() -> Front:
    return Front(_settings())


def _caller() -> Caller:
    return Caller(flask.request.headers.get("User-Agent") if flask.has_request_context() else None)


class SamdinoModel(LabelStudioMLBase):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        """1.0.9 takes `label_config` first. The git version takes `project_id` first, and then calls `setup`."""
        super().__init__(*args, **kwargs)
        self._project = getattr(self, "project_id", None) or kwargs.get("project_id")
        self._xml = kwargs.get("label_config") or next((text for text in args if "<" in str(text)), "")

    def predict(self, tasks: list[Any], context: Any = None, **_: Any) -> list[Any]:
        request = {"tasks": tasks, "project": self._project, "label_config": self._xml, "params": {"context": context}}
        reply = _front().predict(parse(msgspec.json.encode(request), PredictRequest), _caller())
        return list(msgspec.to_builtins(reply["results"]))


def create_app() -> Any:
    """The WSGI application, for a server such as gunicorn."""
    _front()
    return api.init_app(model_class=SamdinoModel)


def _answer() -> Answer:
    request, settings = flask.request, _settings()
    admit_peer(request.remote_addr or "", settings)
    admit(request.path, request.headers.get("Authorization"), request.headers.get("Origin"), settings.basic_auth)
    if (route := ROUTES.get(request.path)) is None or route.method != request.method:
        return Answer(b'{"error":"No such route."}', status=404)
    if request.method == "POST" and request.content_length is None:
        raise InputError("The request has no Content-Length. Send one.")
    check_size(request.path, request.content_length or 0)
    if request.path != "/predict":
        return route.answer(_front(), request.get_data(), _caller())
    asked = parse(request.get_data(), PredictRequest)
    parse_config(asked.label_config)  # Fail here, with a message that names the fix, and not in the base class.
    model = SamdinoModel(project_id=asked.project, label_config=asked.label_config)
    return as_json({"results": model.predict(asked.tasks, asked.context)})


def _intercept() -> Any:
    try:
        answer = _answer()
    except Exception as error:
        answer = as_error(error)
    return flask.Response(answer.body, answer.status, answer.headers, content_type=answer.content_type)


api._server.before_request_funcs.setdefault(None, []).insert(0, _intercept)
logging.getLogger(api.__name__).setLevel(logging.WARNING)

if __name__ == "__main__":
    start_logging(_settings().log_level, "plugin")
    _settings().check_exposure()
    create_app().run(_settings().host, _settings().port, threaded=True)
