"""`samdino up`"""

import socket
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, suppress

from backend.cli.network import check_address
from backend.cli.options import FRONT, WORKER, with_settings
from backend.cli.output import say
from backend.errors import InputError, UnavailableError
from backend.logs import start_logging
from backend.pool.client import Pool
from backend.pool.local import private_folder, url_file
from backend.pool.messages import Lane
from backend.pool.supervisor import Child, module_command, stop_signal, stop_with_supervisor
from backend.settings import Settings
from backend.worker.runtime.environment import prepare_for_torch, usable_cores
from model_adapters.runtime.devices import Placement, placement_on


@with_settings(*FRONT, "workers", *WORKER)
def up(settings: Settings) -> None:
    """Run everything on this machine: the queue, the front, and a worker for each lane."""
    start_logging(settings.log_level, "up")
    workers = planned_workers(settings)
    prepare_for_torch()
    check_address(settings)
    stop_with_supervisor()
    stop = stop_signal()

    with ExitStack() as cleanup:
        queue = []
        if settings.redis_url:
            url = settings.redis_url.get_secret_value()
            Pool(url).workers()
        else:
            socket_path = private_folder() / f"{settings.port}.sock"
            url = f"unix://{socket_path}"
            queue = [Child("The queue server", module_command("backend.pool.queue_server", str(socket_path)), {})]
            cleanup.callback(socket_path.unlink, missing_ok=True)
        url_file(settings.port).write_text(url, "utf-8")
        cleanup.callback(url_file(settings.port).unlink, missing_ok=True)
        shared = settings.as_variables((*FRONT, *WORKER)) | {"REDIS_URL": url}
        parts = [
            Child("The front", module_command("backend", "serve"), shared),
            *_worker_children(settings, workers, shared),
        ]
        cleanup.callback(Child.stop_all, queue)
        cleanup.callback(Child.stop_all, parts)

        say("Starting. The first start downloads the models.")
        pool, announced = Pool(url), ""
        while not stop.wait(0.1):
            for child in queue + parts:
                child.tend()
            if announced.startswith("Ready"):
                continue
            news = _news(pool, settings, parts[1:])
            if news and news != announced:
                say(news)
                announced = news
        say("Stopping.")


def planned_workers(settings: Settings) -> list[tuple[Lane, Placement]]:
    """Those in `--workers`, and one on the default device for each lane that it leaves out."""
    workers = []
    for entry in filter(None, settings.workers.replace(" ", "").split(",")):
        lane, _, where = entry.partition("=")
        device, _, precision = (where or settings.device).partition("/")
        if lane not in tuple(Lane):
            raise InputError(
                f"{lane!r} in --workers is not a lane. Write lane=device, with a lane from: {', '.join(Lane)}."
            )
        try:
            placement = Placement(device, precision) if precision else placement_on(device, settings.precision)
            workers.append((Lane(lane), placement))
        except ValueError as error:
            raise InputError(f"In --workers, {error}") from None
    return workers + [(lane, settings.placement) for lane in Lane if lane not in dict(workers)]


def _worker_children(
    settings: Settings, workers: list[tuple[Lane, Placement]], shared: dict[str, str]
) -> Iterator[Child]:
    on_cpu, numbers = Counter(lane for lane, placement in workers if placement.kind == "cpu"), Counter[Lane]()
    for lane, placement in workers:
        numbers[lane] += 1
        slot = f"{socket.gethostname()}-{settings.port}-{lane}-{numbers[lane]}"
        own = {"SAMDINO_DEVICE": placement.device, "SAMDINO_PRECISION": placement.precision}
        if on_cpu[lane] > 1 and not settings.threads:
            own["SAMDINO_THREADS"] = str(max(usable_cores() // on_cpu[lane], 1))
        yield Child(slot, module_command("backend", "worker", "--lane", lane, "--slot", slot), shared | own)


def _news(pool: Pool, settings: Settings, children: list[Child]) -> str:
    """What to announce once this machine's workers have finished loading, well or badly."""
    with suppress(UnavailableError, OSError):
        mine = [
            worker
            for worker in pool.workers()
            if (worker.slot, worker.pid) in {(child.name, child.pid) for child in children}
        ]
        if len(mine) == len(children) and all(worker.state != "loading" for worker in mine):
            socket.create_connection((settings.host, settings.port), 1).close()
            if failed := sorted({worker.lane for worker in mine if worker.state == "failed"}):
                return (
                    f"Running at {settings.front_url}, but without the {' or '.join(failed)} lane: see the error above."
                )
            hint = (
                ""
                if settings.label_studio_api_key
                else "\nLABEL_STUDIO_API_KEY is not set, so files uploaded to Label Studio cannot be read."
            )
            return f"Ready. Give Label Studio this URL: {settings.backend_url}{hint}"
    return ""
