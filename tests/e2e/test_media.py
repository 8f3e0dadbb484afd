"""Each way in which Label Studio holds a file, with each kind of token."""

import io
import json

import pytest

from backend.errors import MediaError
from backend.label_studio.api.access import Access
from backend.media.download import Downloader
from backend.media.location import locate
from tests.support.bodies import config, recorded
from tests.support.label_studio import LEGACY_TOKEN
from tests.support.pictures import disc, encoded
from tests.support.processes import on_a_thread

BALL = encoded(disc()[0], "JPEG")


@pytest.fixture
def project(label_studio, media):
    """With a Local Files storage, and two S3 buckets on a server of ours: one signed, one proxied."""
    project = label_studio.project(config("RectangleLabels", ["ball"]))
    (folder := label_studio.document_root / "pics").mkdir(exist_ok=True)
    for name in ("truck.jpg", "sp ace+é.jpg"):
        (folder / name).write_bytes(BALL)
    label_studio.call("POST", "/api/storages/localfiles", {"project": project, "path": str(folder)})
    for bucket in ("signed", "proxied"):
        media.add(bucket, b"")
        media.add(f"{bucket}/dir/a b.jpg", lambda handler: handler.reply(200, BALL, **{"Content-Type": "image/jpeg"}))
        keys = {"aws_access_key_id": "key", "aws_secret_access_key": "secret", "region_name": "us-east-1"}
        label_studio.call(
            "POST",
            "/api/storages/s3",
            {"project": project, "bucket": bucket, "s3_endpoint": media.url, "presign": bucket == "signed", **keys},
        )
    return project


def test_every_recorded_form_of_url_is_fetched(label_studio, connected, project, media):
    body = json.loads(
        json.dumps(recorded("predict-media-url-forms")).replace(
            "https://media.example.com/truck.jpg", media.add("a.jpg", BALL)
        )
    )
    label_studio.upload(project, "sp ace.jpg", BALL)
    label_studio.add_tasks(project, [task["data"] for task in body["tasks"][1:]])
    body |= {
        "tasks": label_studio.tasks(project),
        "project": f"{project}.1",
        "label_config": config("RectangleLabels", ["ball"]),
    }

    reply = connected.post(body).json()

    assert "errors" not in reply
    assert [len(one["result"]) for one in reply["results"]] == [1, 1, 1, 1, 1, 0, 1]  # The data URI is one pixel.
    assert not any(label_studio.token in str(headers) or "Bearer" in str(headers) for _, headers in media.requests)
    assert label_studio.token not in connected.log


def test_a_legacy_token_works_and_none_is_explained(label_studio):
    project = label_studio.project(config())
    label_studio.upload(project, "cat.jpg", BALL)
    upload, file = locate(label_studio.tasks(project)[0]["data"]["image"], 1, project), io.BytesIO()

    on_a_thread(Downloader(Access(label_studio.url, LEGACY_TOKEN), "", 10).fetch, upload, file.write, 1)

    assert file.getvalue() == BALL
    with pytest.raises(MediaError, match="Set LABEL_STUDIO_API_KEY"):
        on_a_thread(Downloader(Access(label_studio.url, None), "", 10).fetch, upload, file.write, 1)
