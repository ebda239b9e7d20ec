"""A supervised process pool that survives the death or freezing of any one process."""
