"""`hfwm serve` under load: requests a second, memory, and short requests beside a huge one.

python benchmarks/serving.py DATA [--requests N] [--scheme NAME ...]
"""

import argparse
import asyncio
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from itertools import cycle, islice
from pathlib import Path

import psutil
import transformers
from common import KEY, SMALL, describe_machine, heading, read_rows, row

import hfwm

CLIENTS, TOKENS, ROUNDS = 32, 300, 4


def request(body: bytes, kind: str = "application/json") -> bytes:
    head = f"POST /detect HTTP/1.1\r\nHost: localhost\r\nContent-Type: {kind}\r\n"
    return f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body


def for_text(text: str) -> bytes:
    return request(json.dumps({"text": text}).encode())


def for_file(content: bytes) -> bytes:
    head = b'--x\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n'
    return request(head + content + b"\r\n--x--\r\n", "multipart/form-data; boundary=x")


BAD = [
    (request(b'{"text": '), 422),
    (request(b'{"text": 5}'), 422),
    (request(b"text", "text/plain"), 415),
    (for_file(b"%PDF-damaged"), 422),
    (request(b"junk", "multipart/form-data; boundary=x"), 422),
]


async def client(port: int, work) -> list[tuple[bool, float]]:
    """On bare sockets, since an HTTP library would take as much CPU time as the server does."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    outcomes = []
    for message, expected in work:
        start = time.perf_counter()
        writer.write(message)
        head = await reader.readuntil(b"\r\n\r\n")
        await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
        outcomes.append((int(head.split()[1]) == expected, time.perf_counter() - start))
    writer.close()
    return outcomes


async def load(server: psutil.Process, port: int, work, n_clients: int = CLIENTS) -> tuple:
    start, cpu = time.perf_counter(), sum(server.cpu_times()[:2])
    done = await asyncio.gather(*(client(port, work) for _ in range(n_clients)))
    seconds, cpu = time.perf_counter() - start, sum(server.cpu_times()[:2]) - cpu
    as_expected, waits = zip(*(outcome for own in done for outcome in own), strict=True)
    quantiles = statistics.quantiles(waits, n=100)
    memory = sum(p.memory_info().rss for p in (server, *server.children()))
    return (
        f"{len(waits):,}",
        Counter(as_expected)[False],
        f"{len(waits) / seconds:.0f}",
        f"{1000 * cpu / len(waits):.1f}",
        f"{1000 * quantiles[49]:.0f} / {1000 * quantiles[98]:.0f}",
        f"{memory / 1e6:.0f}",
    )


async def measure(server: psutil.Process, port: int, texts: list[str], n_requests: int) -> None:
    columns = "Requests", "Failed", "A second", "CPU ms each", "Median / p99 ms", "Memory, MB"
    heading(f"{TOKENS} tokens a request", "Work", *columns)
    # Each text differs from all before it, so that no cache can help.
    good = ((for_text(f"{n}. {text}"), 200) for n, text in enumerate(cycle(texts)))
    bad = cycle(BAD)
    mixed = (next(bad) if n % 10 == 0 else item for n, item in enumerate(good))
    row(f"{CLIENTS} clients", *await load(server, port, islice(good, n_requests // 10)))
    for number in range(ROUNDS):
        cells = await load(server, port, islice(mixed, n_requests // ROUNDS))
        row(f"the same, one in ten bad, round {number + 1}", *cells)
    row("1 client", *await load(server, port, islice(good, 200), 1))
    huge = for_text("".join(islice(cycle(texts), 9999))[:2_000_000])
    other = asyncio.create_task(client(port, [(huge, 200)]))
    meanwhile = iter(lambda: None if other.done() else next(good), None)
    row("1 client, beside a text of 2 million characters", *await load(server, port, meanwhile, 1))
    [(succeeded, seconds)] = await other
    print(f"\nThat text {'took' if succeeded else 'FAILED after'} {seconds:.1f} s.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--requests", type=int, default=20_000)
    parser.add_argument("--scheme", nargs="+", default=["SuffixCascade"], help="one for each key")
    args = parser.parse_args()

    tokenizer = transformers.AutoTokenizer.from_pretrained(SMALL)
    human = [r["text"] for r in read_rows(args.data, "human") if r["lang"] == "en"]
    rows = tokenizer(human + [r["text"] for r in read_rows(args.data, "rewrites")]).input_ids
    texts = [tokenizer.decode(ids[:TOKENS]) for ids in rows if len(ids) >= TOKENS]
    describe_machine()
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "hfwm", "serve", "--port", "0", "--rate-limit", "0"]
        for number, scheme in enumerate(args.scheme):
            getattr(hfwm, scheme)(KEY + number).save(f"{folder}/{number}.json", SMALL)
            command += ["-w", f"{folder}/{number}.json"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
            try:
                lines = (re.search(r"http://[\d.]+:(\d+)", line) for line in server.stderr)
                port = int(next(filter(None, lines))[1])
                asyncio.run(measure(psutil.Process(server.pid), port, texts, args.requests))
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
