"""A run as it is stored: its steps, identity, folder, lease, ledger, summary and status."""
