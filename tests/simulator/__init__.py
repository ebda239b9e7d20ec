"""The real engine and policy on virtual time, against a model cloud and GCS with seeded faults."""
