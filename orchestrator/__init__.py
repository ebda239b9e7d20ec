"""rayfleet: launches, repairs and autoscales Ray clusters."""

__version__ = "0.1.0"
