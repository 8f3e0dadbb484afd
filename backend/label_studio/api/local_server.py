"""Starting a Label Studio on this machine, for the demo and the tests."""

from pathlib import Path

import httpx


def server_command(executable: Path, port: int, data_dir: Path) -> list[str]:
    return [
        str(executable),
        "start",
        "--no-browser",
        "--enable-legacy-api-token",
        "--internal-host",
        "127.0.0.1",
        "--port",
        str(port),
        "--data-dir",
        str(data_dir),
    ]


def server_variables(email: str, password: str, token: str) -> dict[str, str]:
    """It accepts a backend on loopback, has this one user, and reports to nobody."""
    return {
        "LABEL_STUDIO_USERNAME": email,
        "LABEL_STUDIO_PASSWORD": password,
        "LABEL_STUDIO_USER_TOKEN": token,
        "LABEL_STUDIO_DISABLE_SIGNUP_WITHOUT_LINK": "true",
        "ML_BLOCK_LOCAL_IP": "false",
        "SSRF_PROTECTION_ENABLED": "false",
        "COLLECT_ANALYTICS": "false",
        "LATEST_VERSION_CHECK": "false",
        "FEATURE_FLAGS_OFFLINE": "true",
        "SENTRY_DSN": "",
        "FRONTEND_SENTRY_DSN": "",
    }


def answers(url: str) -> bool:
    try:
        return httpx.get(url, timeout=5, trust_env=False).is_success
    except httpx.HTTPError:
        return False
