"""The metrics database: every slot of every run, in SQLite."""
