import argparse
import tempfile
from importlib import import_module
from pathlib import Path

DRILLS = ("kills", "signals", "faults", "schedule", "namespaces", "stack", "slurm")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m drills")
    parser.add_argument("--only", nargs="+", choices=DRILLS, default=DRILLS)
    for name in parser.parse_args().only:
        print(f"\n### {name}\n", flush=True)
        with tempfile.TemporaryDirectory(prefix="featcore-drill-") as home:
            import_module(f"drills.{name}").run(Path(home))


if __name__ == "__main__":
    main()
