"""A real Label Studio, from the environment that `make test` gives it."""

import io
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

    def annotate(self, task, results, **fields):
        return self.call("POST", f"/api/tasks/{task}/annotations", {"result": results, **fields})["id"]


class LabelStudio(Process, Client):
    def __init__(self, data_dir, wait=True, **variables):
        port, self.data_dir = free_port(), data_dir
        Process.__init__(
            self,
            server_command(executable(), port, data_dir),
            **(server_variables(EMAIL, PASSWORD, LEGACY_TOKEN) | variables),
        )
        Client.__init__(self, f"http://127.0.0.1:{port}", LEGACY_TOKEN)
        if wait:
            self.wait_until_up()

    def wait_until_up(self):
        return self.wait_until(lambda: answers(f"{self.url}/health"))

    def copy_schema_to(self, data_dir):
        """Give another Label Studio a migrated database with nobody in it, since migrating takes half a minute."""
        data_dir.mkdir()
        with (
            closing(sqlite3.connect(self.data_dir / "label_studio.sqlite3")) as source,
            closing(sqlite3.connect(data_dir / "label_studio.sqlite3")) as copy,
        ):
            source.backup(copy)
            for (table,) in copy.execute("select name from sqlite_master where type = 'table'").fetchall():
                if not table.startswith(("django_migrations", "django_content_type", "auth_permission", "core_async")):
                    copy.execute(f'delete from "{table}"')
            copy.commit()

    def personal_token(self):
        """Label Studio gives out one for each user."""
        return self.call("POST", "/api/token/")["token"]
