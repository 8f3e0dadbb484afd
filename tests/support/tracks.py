"""Video requests as the editor sends them."""

from tests.support.bodies import recorded

CONFIG = recorded("interactive-video-box-then-label")["label_config"].replace('frameRate="30"', 'frameRate="$fps"')


def track(name, label, frame, box):
    left, top, right, bottom = map(float, box)
    keyframe = {
        "frame": frame,
        "enabled": True,
        "rotation": 0,
        "x": left,
        "y": top,
        "width": right - left,
        "height": bottom - top,
    }
    return {
        "id": name,
        "from_name": "box",
        "to_name": "video",
        "type": "videorectangle",
        "value": {"labels": [label], "sequence": [keyframe]},
    }


def video_request(url, tracks):
    return {
        "tasks": [{"id": 1, "data": {"video": url, "fps": 10}}],
        "label_config": CONFIG,
        "params": {"context": tracks and {"result": tracks}},
    }


def is_kept(keyframe, result):
    return any(
        all(one[key] == value for key, value in keyframe.items() if key != "time")
        for one in result["value"]["sequence"]
    )
