"""Logging for a process of ours."""

import logging

# Below WARNING these print URLs with their signatures, or whole jobs.
_INDISCREET = ("httpx", "httpx2", "httpcore", "httpcore2", "urllib3", "rq", "redis", "PIL", "asyncio", "filelock")


def start_logging(level: str, process: str) -> None:
    name = process.replace("%", "%%")
    logging.basicConfig(level=level, format=f"%(asctime)s %(levelname)s [{name}] %(message)s", datefmt="%H:%M:%S")
    for library in _INDISCREET:
        logging.getLogger(library).setLevel(logging.WARNING)
