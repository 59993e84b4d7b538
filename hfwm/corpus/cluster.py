"""Works through batches on a Dask cluster. The key travels with every batch."""

import ipaddress
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from urllib.parse import urlsplit

from distributed import Client, KilledWorker, Security
from distributed.comm import CommClosedError

from hfwm.corpus.rows import Row
from hfwm.corpus.workers import Batch, RunStoppedError, map_in_order

_LOST = "The connection to the scheduler was lost."


def map_on_cluster[T](
    work: Callable[[list[Row]], T], batches: Iterator[Batch], address: str
) -> Generator[tuple[Batch, T], None, None]:
    """Yield each batch with the result of `work` on its rows, from the scheduler at `address`.

    Raises:
        ValueError: If the key would not be safe on the cluster. Nothing has then been sent.
        RunStoppedError: If the scheduler is lost, or one batch kills worker after worker.
    """
    with _connect(_private_address(address)) as client:
        _check_versions(client)

        def n_workers() -> int:
            """Count the threads, and refuse any member that the key is not safe with."""
            try:
                threads = client.nthreads()
            except OSError:
                raise RunStoppedError(_LOST) from None
            # A loopback address may lead to a cluster that spans machines. Workers come and go.
            for member in (client.scheduler_info()["address"], *threads):
                _private_address(member)
            return max(2, sum(threads.values()))

        def submit(rows: list[Row]) -> Future[T]:
            """Send one batch to the scheduler."""
            # Unwrapped, each row would be searched for futures. A call that depends on nothing
            # can be run again elsewhere if its worker dies.
            return client.submit(partial(work, rows), pure=False)

        n_workers()
        try:
            yield from map_in_order(submit, batches, n_workers)
        except KilledWorker:
            raise RunStoppedError(
                "Several workers died on one batch. Check their memory."
            ) from None
        except (CancelledError, CommClosedError):
            raise RunStoppedError(_LOST) from None


def _private_address(address: str) -> str:
    """Return the address with its protocol if the key is safe on the way. No name is looked up."""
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


def _connect(address: str) -> Client:
    security = Security(require_encryption=address.startswith("tls://"))
    if security.require_encryption and not (security.tls_ca_file and security.tls_client_cert):
        raise ValueError(
            "TLS needs distributed.comm.tls.ca-file, .client.cert and .client.key in Dask's "
            "configuration."
        )
    return Client(address, security=security, set_as_default=False)


def _check_versions(client: Client) -> None:
    """Where a call cannot be unpickled, Dask logs its bytes, and those hold the key."""
    expected = version("hf-watermark")
    try:
        found = {client.run_on_scheduler(version, "hf-watermark")}
        found |= set(client.run(version, "hf-watermark").values())
    except ImportError:
        found = set()
    if found != {expected}:
        raise ValueError(
            f"Install version {expected} of hfwm, from a clone, on the scheduler and every worker."
        )
