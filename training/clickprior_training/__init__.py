"""Everything that starts from a log: reading, replay, backfill, fitting, evaluation and export."""
