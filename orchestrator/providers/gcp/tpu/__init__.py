"""TPU slices, through the Cloud TPU API. A slice is one machine of several hosts."""
