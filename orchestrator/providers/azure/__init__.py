"""Azure virtual machines, through Microsoft's azure-core and azure-identity."""
