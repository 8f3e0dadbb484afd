"""Every setting, with its variable, default and help text. Flags and the docs' table are made from this."""

import ipaddress
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from platformdirs import user_cache_path
from pydantic import BeforeValidator, Field, SecretStr, ValidationError, field_validator, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict
from redis.connection import parse_url

from backend.errors import InputError
from model_adapters.names import DEFAULT_DETECTOR, DEFAULT_SEGMENTER
from model_adapters.runtime.devices import DEVICE_NAMES, PRECISION_NAMES, Placement, placement_on

_DEVICES = ", ".join(DEVICE_NAMES)


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="SAMDINO_", env_ignore_empty=True, frozen=True, str_strip_whitespace=True
    )

    host: str = Field("127.0.0.1", description="Address the front listens on. Any but loopback needs Basic auth.")
    port: int = Field(9090, ge=1, le=65535, description="Port of the front. Other commands find a local pool by it.")
    url: str | None = Field(None, description="The front as Label Studio sees it. Unset: made from host and port.")
    allow_anonymous: bool = Field(False, description="Listen beyond loopback without Basic auth.")
    predict_timeout: float = Field(
        90, ge=1, description="Seconds before a predict is answered with what is done. Keep it under Label Studio's."
    )
    lookahead: int = Field(3, ge=0, le=20, description="Upcoming tasks to prepare while one is being labelled.")

    workers: str = Field("", description="Workers for `up`, as lane=device/precision, comma-separated.")
    device: str = Field("cpu", description=f"Where the models run: {_DEVICES}.")
    precision: str = Field("fp32", description=f"One of {', '.join(PRECISION_NAMES)}. fp16 is for CUDA only.")
    detector_device: str | None = Field(None, description="Another device for the detector alone.")
    bf16_guard: bool | None = Field(None, description="Force the fp32 islands of bf16 on or off. Unset: on for mps.")
    segmenter: str = Field(DEFAULT_SEGMENTER, description="SAM 2 model: a hub name, a folder or a .pt checkpoint.")
    segmenter_config: str = Field("", description="Config name of a .pt checkpoint, such as sam2.1_hiera_t.")
    detector: str | None = Field(None, description=f"Detector: a hub name or a folder. Unset: {DEFAULT_DETECTOR}.")
    threads: int | None = Field(None, ge=1, description="CPU threads per worker. Unset: the cores it may use.")
    cache_mb: int = Field(1024, ge=32, description="Memory for embeddings in each interactive worker.")
    cache_dir: Path = Field(
        default_factory=lambda: user_cache_path("samdino"), description="Folder for self-check verdicts and videos."
    )
    hang_timeout: float = Field(120, ge=1, description="Seconds without progress after which a worker ends itself.")

    media_hosts: str = Field("", description="Hosts on private addresses that media may come from, comma-separated.")
    download_timeout: float = Field(
        30, gt=0, description="Seconds allowed for an image. A video gets twenty times that."
    )
    video_deadline: float = Field(60, gt=0, description="Seconds of tracking before the track so far is sent back.")
    video_stride: int = Field(1, ge=1, le=100, description="Track every Nth frame.")

    label_studio_url: str = Field(
        "http://localhost:8080", validation_alias="LABEL_STUDIO_URL", description="Label Studio, as seen from here."
    )
    label_studio_api_key: SecretStr | None = Field(
        None, validation_alias="LABEL_STUDIO_API_KEY", description="A personal access token or a legacy token."
    )
    basic_auth_user: str | None = Field(
        None, validation_alias="BASIC_AUTH_USER", description="User that the front demands."
    )
    basic_auth_pass: SecretStr | None = Field(
        None, validation_alias="BASIC_AUTH_PASS", description="That user's password."
    )
    redis_url: SecretStr | None = Field(
        None, validation_alias="REDIS_URL", description="The queue server. Unset: the one that `up` starts."
    )
    log_level: Annotated[Literal["DEBUG", "INFO", "WARNING", "ERROR"], BeforeValidator(str.upper)] = Field(
        "INFO", validation_alias="LOG_LEVEL", description="DEBUG, INFO, WARNING or ERROR."
    )

    @field_validator("label_studio_url")
    @classmethod
    def _is_http_url(cls, url: str) -> str:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.username or parts.port == 0:
            raise ValueError("it must look like http://localhost:8080, with no user name in it.")
        return url.rstrip("/")

    @field_validator("redis_url")
    @classmethod
    def _is_redis_url(cls, url: SecretStr | None) -> SecretStr | None:
        try:
            _ = url and parse_url(url.get_secret_value())
        except ValueError:
            raise ValueError(
                "it must look like redis://:password@host:6379, with the password percent-encoded."
            ) from None
        return url

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        _ = self.placement, self.detector_placement
        if bool(self.basic_auth_user) != bool(self.basic_auth_pass):
            raise ValueError("Set both BASIC_AUTH_USER and BASIC_AUTH_PASS, or neither.")
        return self

    @property
    def placement(self) -> Placement:
        return Placement(self.device, self.precision)

    @property
    def detector_placement(self) -> Placement:
        return placement_on(self.detector_device or self.device, self.precision)

    @property
    def basic_auth(self) -> tuple[str, str] | None:
        return (self.basic_auth_user or "", self.basic_auth_pass.get_secret_value()) if self.basic_auth_pass else None

    @property
    def front_url(self) -> str:
        """The front as seen from this machine."""
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)
        return f"http://{f'[{host}]' if ':' in host else host}:{self.port}"

    @property
    def backend_url(self) -> str:
        return (self.url or self.front_url).rstrip("/")

    def as_variables(self, fields: Iterable[str]) -> dict[str, str]:
        """For passing flags on to a child process."""
        return {variable_of(field): str(value) for field in fields if (value := getattr(self, field)) is not None}

    def allows(self, address: str) -> bool:
        """Whether the front may be open to this address."""
        try:
            local = ipaddress.ip_address(address).is_loopback
        except ValueError:
            local = address == "localhost"
        return bool(local or self.basic_auth or self.allow_anonymous)

    def check_exposure(self) -> None:
        if not self.allows(self.host):
            raise InputError(
                f"On {self.host} other machines could use the backend and read Label Studio's images through it. "
                "Set BASIC_AUTH_USER and BASIC_AUTH_PASS, or pass --allow-anonymous."
            )


def variable_of(field: str) -> str:
    return str(Settings.model_fields[field].validation_alias or f"SAMDINO_{field.upper()}")


def read_settings(**flags: Any) -> Settings:
    """Read the environment, with flags on top. The error leaves the values out, since some are secrets."""
    try:
        return Settings(**flags)
    except ValidationError as error:
        first = error.errors()[0]
        reason = first["msg"].removeprefix("Value error, ")
        if not first["loc"]:
            raise InputError(reason) from None
        raise InputError(f"{variable_of(str(first['loc'][0]).lower())} is wrong: {reason}") from None
