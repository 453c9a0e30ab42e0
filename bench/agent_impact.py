"""What the agent costs the job beside it, against a plain exporter: python -m bench.agent_impact"""

import argparse
import http.client
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from bench.agent_overhead import WARM_UP_S, Run, compiled_environment, memory_mib
from tests.standin import StandIn

# The share of wall time that it gets is far steadier on a shared machine than its loop's speed.
CPU_LOOP = """
import sys, time
began, cpu = time.monotonic(), time.process_time()
while time.monotonic() - began < float(sys.argv[1]): sum(range(100_000))
print((time.process_time() - cpu) / (time.monotonic() - began))
"""
CUDA_LOOP = """
import sys, time, torch
x = torch.zeros(1, device="cuda"); torch.cuda.synchronize()
began, launches = time.monotonic(), 0
while time.monotonic() - began < float(sys.argv[1]):
    for _ in range(1000): x.add_(1)
    launches += 1000
torch.cuda.synchronize()
print(launches / (time.monotonic() - began))
"""


@contextmanager
def agent(folder, host, environ):
    run = Run("agent", folder, host, environ, jobs=8)
    try:
        yield run.agent.pid
        run.totals()  # it ends the benchmark if the agent was not sampling
    finally:
        run.agent.terminate()
        run.agent.wait()
        run.receiver.close()


@contextmanager
def exporter(folder, host, environ):
    environ = {**environ, **({"LD_LIBRARY_PATH": str(host.library.parent)} if host else {})}
    subprocess.run([sys.executable, "-c", "import bench.plain_exporter"], env=environ, check=True)
    command = [sys.executable, "-m", "bench.plain_exporter"]
    with subprocess.Popen(command, env=environ, stdout=subprocess.PIPE) as process:
        port, stop, pages = int(process.stdout.readline()), threading.Event(), []

        def scrape():
            while not stop.wait(1 - time.time() % 1):
                connection = http.client.HTTPConnection("127.0.0.1", port)
                connection.request("GET", "/metrics")
                pages.append(b"gpu_power" in connection.getresponse().read())
                connection.close()

        time.sleep(1)  # GPM needs time between its samples
        scraper = threading.Thread(target=scrape)
        scraper.start()
        try:
            yield process.pid
        finally:
            stop.set()
            scraper.join()
            process.terminate()
    if not pages or not all(pages):
        sys.exit("the exporter did not answer its scrapes")


def all_cpu_seconds(pid):
    """With the threads that have ended, of which the exporter has one for each scrape."""
    return time.clock_gettime(~pid << 3 | 2)


def loop(source, seconds, core):
    done = subprocess.run(
        [sys.executable, "-c", source, str(seconds)],
        preexec_fn=lambda: os.sched_setaffinity(0, {core}),
        stdout=subprocess.PIPE,
        check=True,
    )
    return float(done.stdout)


def measure(args, folder):
    host = None if args.real else StandIn(f"{folder}/nvml", "h100", 8, latencies=True)
    environ, cores = compiled_environment(folder), sorted(os.sched_getaffinity(0))
    loops = {"cpu_loop": CPU_LOOP}
    if args.real and importlib.util.find_spec("torch"):
        loops["cuda_loop"] = CUDA_LOOP
    elif args.real:
        print("The CUDA loop is skipped: pip install torch", file=sys.stderr)
    os.sched_setaffinity(0, {cores[0]})  # the receiver and the scraper stay off the job's core
    results, alone = {}, {}
    for name, monitor in (("nothing", None), ("agent", agent), ("exporter", exporter)):
        with monitor(folder, host, environ) if monitor else nullcontext() as pid:
            if not pid:
                alone = {key: loop(code, args.seconds, cores[-1]) for key, code in loops.items()}
                continue
            time.sleep(WARM_UP_S)
            for thread in Path(f"/proc/{pid}/task").iterdir():
                with suppress(ProcessLookupError):
                    os.sched_setaffinity(int(thread.name), {cores[-1]})
            cpu, began = all_cpu_seconds(pid), time.monotonic()
            speeds = {key: loop(code, args.seconds, cores[-1]) for key, code in loops.items()}
            results[name] = {
                "rss_mib": memory_mib(pid, "VmRSS"),
                "cpu_percent": 100 * (all_cpu_seconds(pid) - cpu) / (time.monotonic() - began),
                **{f"{k}_slowdown_percent": 100 * (1 - speeds[k] / alone[k]) for k in loops},
            }
    return results


def main():
    parser = argparse.ArgumentParser("python -m bench.agent_impact", description=__doc__)
    parser.add_argument("--real", action="store_true", help="use this host's NVML and GPUs")
    parser.add_argument("--seconds", type=int, default=30, help="for each run of a loop")
    parser.add_argument("--format", choices=("table", "json"), default="table")
    args = parser.parse_args()
    if not importlib.util.find_spec("prometheus_client"):
        sys.exit("The baseline needs: pip install prometheus_client")
    with tempfile.TemporaryDirectory() as folder:
        results = measure(args, folder)
    source = "real NVML" if args.real else "stand-in NVML (8 simulated H100s, latencies on)"
    if args.format == "json":
        print(json.dumps({"source": source, "runs": results}, indent=2))
        return
    print(f"On {source}\n{'':28}{'agent':>10}{'exporter':>10}{'ratio':>8}")
    for name, ours in results["agent"].items():
        theirs = results["exporter"][name]
        print(f"{name:28}{ours:10.3f}{theirs:10.3f}{ours / theirs:8.2f}")


if __name__ == "__main__":
    main()
