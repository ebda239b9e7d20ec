"""gRPC to Ray's GCS and raylets, without importing Ray."""
