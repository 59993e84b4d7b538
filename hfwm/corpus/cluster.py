"""Works through batches on a Dask cluster. Every task carries the key."""

import ipaddress
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from typing import Any
from urllib.parse import urlsplit

from hfwm.corpus.workers import Batch, Results, T, Work, in_order
from hfwm.errors import require_extra


def private_address(address: str) -> str:
    """The address with its protocol, if the key is safe on the way. No name is looked up."""
    address = address if "://" in address else f"tcp://{address}"
    url = urlsplit(address)
    host = url.netloc.rpartition(":")[0].strip("[]")
    is_loopback = host == "localhost"
    with suppress(ValueError):
        is_loopback = ipaddress.ip_address(host).is_loopback
    if not url.path and (url.scheme == "tls" or (url.scheme == "tcp" and is_loopback)):
        return address
    raise ValueError(
        f"The key travels to the workers, so {address} needs TLS. Use a tls:// cluster, or one "
        "that listens on loopback alone, such as tcp://127.0.0.1:8786."
    )


def on_cluster(work: Work[T], batches: Iterator[Batch], address: str) -> Results[T]:
    with _connect(private_address(address)) as client:
        _check_versions(client)

        def workers() -> int:
            threads = client.nthreads()
            # A loopback address may lead to a cluster that spans machines. Workers come and go.
            for own in (client.scheduler_info()["address"], *threads):
                private_address(own)
            return max(2, sum(threads.values()))

        def submit(rows: list[Any]) -> Any:
            # Wrapped, or Dask would search each row for futures. A task that depends on nothing
            # can be run again wherever its worker died.
            return client.submit(partial(work, rows), pure=False)

        workers()
        yield from in_order(batches, submit, workers)


def _connect(address: str) -> Any:
    require_extra("dask", "distributed", "--scheduler")
    from distributed import Client, Security

    security = Security(require_encryption=address.startswith("tls://"))
    if security.require_encryption and not (security.tls_ca_file and security.tls_client_cert):
        raise ValueError(
            "TLS needs distributed.comm.tls.ca-file, .client.cert and .client.key in Dask's "
            "configuration."
        )
    return Client(address, security=security, set_as_default=False)


def _check_versions(client: Any) -> None:
    """Where a task cannot be unpickled, Dask logs its bytes, and those hold the key."""
    own = version("hf-watermark")
    try:
        found = {client.run_on_scheduler(version, "hf-watermark")}
        found |= set(client.run(version, "hf-watermark").values())
    except ImportError:
        found = set()
    if found != {own}:
        raise ValueError(
            f"Install version {own} of hfwm, from a clone, on the scheduler and every worker."
        )
