"""Many simultaneous launches in the lab, by rayfleet and by stock Ray. Run with scripts/loadtest."""
