"""Google Compute Engine, through google-api-python-client."""
