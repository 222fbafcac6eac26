"""Times opreg beside its peers. scripts/bench runs it, and docs/performance.md has the method and the figures."""
