import os
import platform
import sys
from importlib import import_module
from importlib.metadata import version

PARTS = (
    "quality",
    "loop",
    "meaning",
    "tables",
    "library",
    "weighed",
    "pipeline",
    "formats",
    "tenants",
    "latency",
    "serving",
    "growth",
    "ledger",
    "postgres",
    "startup",
)
PACKAGES = "scikit-learn vowpalwabbit river quixstreams kafka-python confluent-kafka numba numpy"

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(PARTS):
        sys.exit(f"no such part: {', '.join(unknown)}; choose from {', '.join(PARTS)}")
    os.environ |= {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    print(", ".join(f"{name} {version(name)}" for name in PACKAGES.split()))
    for part in sys.argv[1:] or PARTS:
        import_module(f"benchmarks.{part}").main()
