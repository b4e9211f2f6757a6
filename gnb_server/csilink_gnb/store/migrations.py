"""Upgrading older databases. Each migration runs within the caller's transaction.

A migration names its columns literally, since the metric table changes over time.
`schema.create_tables` runs afterwards, and adds the new tables and the new metrics' columns.
"""

from collections.abc import Callable
from sqlite3 import Connection


def _migrate_from_version_1(db: Connection) -> None:
    db.execute("DROP VIEW singles")
    renames = {
        "runs": {
            **{name: f"{name}_total" for name in ("bits", "wire_bytes", "lost", "out_of_sync")},
            **{f"{name}_sum": f"{name}_total" for name in ("nmse", "delivered", "sgcs")},
        },
        "blocks": {
            **{f"least_{name}": f"{name}_min" for name in ("bits", "nmse", "sgcs")},
            **{f"most_{name}": f"{name}_max" for name in ("bits", "nmse", "sgcs")},
            **{name: f"{name}_sum" for name in ("bits", "nmse", "sgcs")},
        },
        "snapshots": {"rebuilt": "reconstruction", "truth": "ground_truth"},
    }
    for table, columns in renames.items():
        for old_name, new_name in columns.items():
            db.execute(f"ALTER TABLE {table} RENAME COLUMN {old_name} TO {new_name}")

    db.execute("ALTER TABLE runs ADD COLUMN quantity TEXT NOT NULL DEFAULT 'channel'")
    db.execute("ALTER TABLE runs ADD COLUMN settings TEXT NOT NULL DEFAULT '{}'")
    counts = [
        "stored_slots",
        *(f"{name}_count" for name in ("bits", "max_bits", "wire_bytes", "lost", "out_of_sync")),
    ]
    for name in ("session_start", "restarts", "is_open", "max_bits_total", *counts):
        db.execute(f"ALTER TABLE runs ADD COLUMN {name} INTEGER NOT NULL DEFAULT 0")
    db.execute("UPDATE runs SET quantity = 'precoder' WHERE axes ->> '$[#-1]' = 'port'")
    db.execute(
        f"UPDATE runs SET {', '.join(f'{name} = slots' for name in counts)}, "
        "max_bits_total = (SELECT coalesce(max(bits), 0) FROM slots WHERE slots.run = runs.run)"
    )

    for name in ("bits_count", *(f"wire_bytes_{part}" for part in ("min", "max", "sum", "count"))):
        db.execute(f"ALTER TABLE blocks ADD COLUMN {name}")
    db.execute(
        "UPDATE blocks SET bits_count = slots, wire_bytes_count = slots, "
        "(wire_bytes_min, wire_bytes_max, wire_bytes_sum) = ("
        "SELECT min(wire_bytes), max(wire_bytes), sum(wire_bytes) FROM slots AS s "
        "WHERE s.run = blocks.run AND s.slot >= blocks.slot AND s.slot < blocks.slot + blocks.slots"
        ")"
    )


# By the schema version that each one upgrades from.
MIGRATIONS: dict[int, Callable[[Connection], None]] = {1: _migrate_from_version_1}
