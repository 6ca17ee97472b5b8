"""Times nono's `sandboxed_exec` on a command. Usage: nono.py RUNS CLIENTS COMMAND..."""

import json
import os
import statistics
import sys
import time
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor

import nono_py

# The same as a bare command is given.
VARIABLES = [("PATH", "/usr/local/bin:/usr/bin:/bin"), ("LANG", "C.UTF-8")]


def calls(count: int) -> list[float]:
    capabilities = nono_py.CapabilitySet()
    for path in filter(os.path.exists, ["/usr", "/bin", "/lib", "/lib64", "/etc"]):
        capabilities.allow_path(path, nono_py.AccessMode.READ)
    capabilities.allow_path(os.getcwd(), nono_py.AccessMode.READ_WRITE)
    capabilities.block_network()
    samples = []
    for _ in range(count):
        started = time.perf_counter()
        result = nono_py.sandboxed_exec(capabilities, sys.argv[3:], cwd=os.getcwd(), env=VARIABLES)
        samples.append(time.perf_counter() - started)
        assert result.exit_code == 0, result.stderr
    return samples


def rate(pool: Executor, each: int, clients: int) -> float:
    with pool:
        list(pool.map(calls, [1] * clients))
        started = time.perf_counter()
        list(pool.map(calls, [each] * clients))
        return each * clients / (time.perf_counter() - started)


if __name__ == "__main__":
    runs, clients = map(int, sys.argv[1:3])
    median = statistics.median(calls(runs))
    # Whichever way of running clients suits it better.
    pools = (ProcessPoolExecutor, ThreadPoolExecutor) if clients else ()
    best = max((rate(pool(clients), runs // 2, clients) for pool in pools), default=0)
    print(json.dumps({"median_seconds": median, "per_second": best}))
