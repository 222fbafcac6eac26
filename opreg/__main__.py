"""Runs the command line as `python -m opreg`."""

from opreg.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
