"""Ops: how they are defined, found, typed and computed. The core holds no op of its own."""
