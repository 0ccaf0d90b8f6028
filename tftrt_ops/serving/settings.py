"""A server's settings, checked before the model loads."""

import dataclasses
import re
import socket

from tftrt_ops.errors import InputError


@dataclasses.dataclass(frozen=True)
class Settings:
    name: str = "model"
    host: str = "127.0.0.1"
    http_port: int = 8000
    grpc_port: int = 8001
    metrics_port: int = 8002
    max_batch: int | None = None  # None leaves it to the model, and 0 turns batching off.
    batch_delay: int = 0  # In microseconds.
    max_request_mib: int = 64

    def __post_init__(self) -> None:
        if not re.fullmatch(r"\w[\w.-]*", self.name, re.ASCII):
            raise InputError(f"--name takes letters, digits, '_', '.' and '-', got {self.name!r}.")
        if len(set(self.ports.values())) < 3 or not all(0 < p < 2**16 for p in self.ports.values()):
            raise InputError(f"The ports must differ and be from 1 to 65535, got {self.ports}.")
        for option, value, low, high in (
            ("--max-batch", self.max_batch or 0, 0, 2**31 - 1),
            ("--batch-delay", self.batch_delay, 0, 10**7),
            ("--max-request-mib", self.max_request_mib, 1, 2047),
        ):
            if not low <= value <= high:
                raise InputError(f"{option} must be from {low} to {high}, got {value}.")

    @property
    def ports(self) -> dict[str, int]:
        return {"http": self.http_port, "grpc": self.grpc_port, "metrics": self.metrics_port}

    @property
    def max_message_bytes(self) -> int:
        """The limit on a request as it is sent, which has names and shapes beside its inputs."""
        return (self.max_request_mib << 20) + (512 << 10)

    @property
    def max_parsed_bytes(self) -> int:
        """The limit on what parsing makes of a request. Text takes more room than arrays do."""
        return (4 * self.max_request_mib + 16) << 20

    def check_ports(self) -> None:
        for protocol, port in self.ports.items():
            try:
                socket.create_server((self.host, port)).close()
            except OSError as error:
                raise OSError(
                    f"Cannot listen on {self.host}:{port}: {error.strerror}. "
                    f"Choose another --{protocol}-port, or an IPv4 --host of this machine."
                ) from None
