"""A real Label Studio, from the environment that `make test` gives it."""

import fcntl
import io
import re
import shutil
import sqlite3
import zipfile
from contextlib import closing

import httpx

from backend.label_studio.api.local_server import answers, server_command, server_variables
from tests.support.processes import ROOT, Process, free_port, need

EMAIL, PASSWORD, LEGACY_TOKEN = "tester@example.com", "not-a-real-password", "0123456789abcdef0123456789abcdef01234567"
EXECUTABLE = ROOT / ".venv-label-studio/bin/label-studio"


def executable():
    return need(EXECUTABLE.exists() and EXECUTABLE, "Label Studio (.venv-label-studio)")


def empty_database():
    """A data folder with one user and no project. Making it takes half a minute, so it is kept beside Label Studio."""
    folder = executable().parents[1] / "empty-database"
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            shutil.rmtree(unfinished := folder.with_suffix(".unfinished"), ignore_errors=True)
            LabelStudio(unfinished).stop()
            unfinished.rename(folder)
    return folder


def copy_database(source_dir, data_dir, *, with_rows=True):
    """Without rows, the copy has nobody in it."""
    shutil.copytree(source_dir, data_dir, ignore=shutil.ignore_patterns("*.sqlite3*"))
    with (
        closing(sqlite3.connect(source_dir / "label_studio.sqlite3")) as source,
        closing(sqlite3.connect(data_dir / "label_studio.sqlite3")) as copy,
    ):
        source.backup(copy)
        for (table,) in copy.execute("select name from sqlite_master where type = 'table'").fetchall():
            is_schema = table.startswith(("django_migrations", "django_content_type", "auth_permission", "core_async"))
            if not with_rows and not is_schema:
                copy.execute(f'delete from "{table}"')
        copy.commit()


class Client:
    """Calls that do not go through the code under test."""

    def __init__(self, url, token):
        self.url = url
        self.variables = {"LABEL_STUDIO_URL": url, "LABEL_STUDIO_API_KEY": token, "SAMDINO_MEDIA_HOSTS": "127.0.0.1"}
        self.http = httpx.Client(
            base_url=url, headers={"Authorization": f"Token {token}"}, timeout=120, trust_env=False
        )

    def call(self, method, path, json=None, **options):
        response = self.http.request(method, path, json=json, **options)
        assert response.is_success, response.text[:600]
        return response.json() if response.content else None

    def project(self, label_config, backend=None, **fields):
        project = self.call("POST", "/api/projects", {"title": "A test", "label_config": label_config, **fields})["id"]
        if backend:
            self.call(
                "POST", "/api/ml", {"project": project, "url": backend.url, "title": "samdino", "is_interactive": True}
            )
        return project

    def add_tasks(self, project, data):
        return self.call("POST", f"/api/projects/{project}/import?return_task_ids=true", data)["task_ids"]

    def upload(self, project, name, content):
        return self.call(
            "POST", f"/api/projects/{project}/import?return_task_ids=true", files={"file": (name, content)}
        )["task_ids"][0]

    def tasks(self, project):
        params = {"project": project, "fields": "all", "page_size": 1000, "resolve_uri": False}
        return sorted(self.call("GET", "/api/tasks", params=params)["tasks"], key=lambda task: task["id"])

    def export(self, project):
        return self.call("GET", f"/api/projects/{project}/export?exportType=JSON")

    def export_files(self, project, kind):
        """What the Export button gives for a format that comes as a zip file."""
        response = self.http.get(f"/api/projects/{project}/export", params={"exportType": kind})
        assert response.is_success, response.text[:600]
        with zipfile.ZipFile(io.BytesIO(response.content)) as archive:
            return {name: archive.read(name) for name in archive.namelist()}

    def next_task(self, project):
        """What the label stream shows to this user."""
        return self.call("GET", f"/api/projects/{project}/next")

    def retrieve(self, project, tasks=None):
        selected = {"all": False, "included": tasks} if tasks else {"all": True, "excluded": []}
        self.call(
            "POST", f"/api/dm/actions?id=retrieve_tasks_predictions&project={project}", {"selectedItems": selected}
        )

    def versions(self, project):
        """Those of each task's predictions."""
        return [sorted(one["model_version"] for one in task["predictions"]) for task in self.tasks(project)]

    def relay(self, handler, edit=lambda body: body):
        """Pass a request to a server of the test on to Label Studio."""
        body = edit(handler.rfile.read(int(handler.headers["Content-Length"] or 0)))
        response = self.http.request(
            handler.command, handler.path, content=body, headers={"Content-Type": "application/json"}
        )
        handler.reply(response.status_code, response.content)

    def colleague(self, email):
        """Another user of the same organization."""
        invitation = self.call("GET", "/api/invite")["token"]
        with httpx.Client(base_url=self.url, trust_env=False) as browser:
            page = browser.get(form := f"/user/signup/?token={invitation}").text
            csrf = re.search(r'name="csrfmiddlewaretoken" value="(\w+)"', page)[1]
            browser.post(form, data={"email": email, "password": PASSWORD, "csrfmiddlewaretoken": csrf})
            return Client(self.url, browser.get("/api/current-user/token").json()["token"])

    def annotate(self, task, results, **fields):
        return self.call("POST", f"/api/tasks/{task}/annotations", {"result": results, **fields})["id"]


class LabelStudio(Process, Client):
    def __init__(self, data_dir, **variables):
        port, self.data_dir = free_port(), data_dir
        Process.__init__(
            self,
            server_command(executable(), port, data_dir),
            **(server_variables(EMAIL, PASSWORD, LEGACY_TOKEN) | variables),
        )
        Client.__init__(self, f"http://127.0.0.1:{port}", LEGACY_TOKEN)
        self.wait_until(lambda: answers(f"{self.url}/health"))

    def personal_token(self):
        """Label Studio gives out one for each user."""
        return self.call("POST", "/api/token/")["token"]
