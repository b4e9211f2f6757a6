"""Run the named benchmarks, or all but the ten-minute soak."""

import importlib
import os
import sys
from pathlib import Path

DEFAULT_NAMES = ("channels", "codecs", "precoders", "adapter", "service", "rest", "commands")

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
sys.path.append(str(Path(__file__).parent.parent / "tests"))  # for the process harness
for name in sys.argv[1:] or DEFAULT_NAMES:
    if name not in (*DEFAULT_NAMES, "soak"):
        sys.exit(f"there is no benchmark {name!r}; choose from {', '.join(DEFAULT_NAMES)}, soak")
    print(f"\n## {name}", flush=True)
    importlib.import_module(f"benchmarks.{name}").main()
