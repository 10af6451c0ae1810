"""What several test files share. No test file imports another."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
NOTEBOOKS = ROOT / "nbs"
# The environment of a machine with no compiler and an older CPU.
BARE = {"PATH": "", "CC": "/absent", "CXX": "/absent", "ONEDNN_MAX_CPU_ISA": "AVX2"}
