"""A run as it is stored: its folder, record, lease, ledger of trials and summary."""
