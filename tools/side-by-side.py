#!/usr/bin/env python3
"""Times rdmalab beside fi_pingpong and ib_write_bw on loopback: tools/side-by-side.py target/release/rdmalab

The programs take turns, five times over, with the listener on one core and the client on another.
"""

import collections
import itertools
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

RDMALAB, MIB = sys.argv[1], 1 << 20
ports = map(str, itertools.count(20000 + os.getpid() % 100 * 100))


def both_ends(command: list[str | int], listen: str = "-p", connect: str = "-p") -> str:
    port = next(ports)
    on = [["taskset", "-c", core, "timeout", "30", *map(str, command)] for core in "01"]
    listener = subprocess.Popen([*on[0], listen, port], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while (
        f":{int(port):04X} 00000000:0000 0A" not in Path("/proc/net/tcp").read_text()
        and listener.poll() is None
    ):
        time.sleep(0.01)
    output = subprocess.run(
        [*on[1], connect, port, "127.0.0.1"], stdout=subprocess.PIPE, text=True, check=True
    )
    listener.wait()
    return output.stdout


# Each gives microseconds for one message, one way.
def libfabric(provider: str, endpoint: str, size: int, count: int) -> float:
    prefix = [RDMALAB, "exec", "--transport", "ultra-ethernet", "--"] if provider == "rdmalab" else []
    options: list[str | int] = ["-p", provider, "-e", endpoint, "-S", size, "-I", count]
    output = both_ends([*prefix, "fi_pingpong", *options], "-B", "-P")
    return float(output.splitlines()[1].split()[6])


def ours(test: str, transport: str, size: int, count: int) -> float:
    command: list[str | int] = [
        RDMALAB,
        "perf",
        test,
        "--json",
        "--transport",
        transport,
        "--size",
        size,
        "-n",
        count,
    ]
    return float(json.loads(both_ends(command))["latency_us"])


def perftest(size: int, count: int) -> float:
    output = both_ends([RDMALAB, "exec", "--", "ib_write_bw", "-F", "-N", "-s", size, "-n", count])
    return size / (float(output.splitlines()[-2].split()[3]) * MIB / 1e6)


times: dict[tuple[int, str], list[float]] = collections.defaultdict(list)
load = os.getloadavg()[0]
for _ in range(5):
    for size, count in (64, 5000), (MIB, 100):
        times[size, "fi_pingpong tcp"].append(libfabric("tcp", "msg", size, count))
        times[size, "fi_pingpong rdmalab"].append(libfabric("rdmalab", "rdm", size, count))
        for transport in "roce", "iwarp", "ultra-ethernet":
            times[size, "pingpong " + transport].append(ours("pingpong", transport, size, count))
    times[MIB, "fi_pingpong udp;ofi_rxd"].append(libfabric("udp;ofi_rxd", "rdm", MIB, 10))
    times[65536, "ib_write_bw"].append(perftest(65536, 10000))
    times[65536, "write roce"].append(ours("write", "roce", 65536, 10000))
for (size, name), runs in times.items():
    median = statistics.median(runs)
    print(
        f"{name:28}{size:8} B{median:10.2f} us{size / median:8.0f} MB/s   runs:",
        *(f"{it:.1f}" for it in runs),
    )
print(f"load {load:.1f} before, {os.getloadavg()[0]:.1f} after")
