"""Building the clients that the settings describe."""

from backend.label_studio.api.access import Access
from backend.label_studio.api.client import Api
from backend.media.download import Downloader
from backend.pool.client import Pool
from backend.pool.local import local_queue_url
from backend.settings import Settings


def queue_url(settings: Settings) -> str:
    return settings.redis_url.get_secret_value() if settings.redis_url else local_queue_url(settings.port)


def pool_client(settings: Settings) -> Pool:
    return Pool(queue_url(settings))


def label_studio_access(settings: Settings) -> Access:
    key = settings.label_studio_api_key
    return Access(settings.label_studio_url, key.get_secret_value().strip() if key else None)


def label_studio_api(settings: Settings) -> Api:
    return Api(label_studio_access(settings))


def media_downloader(settings: Settings, access: Access) -> Downloader:
    return Downloader(access, settings.media_hosts, settings.download_timeout)
