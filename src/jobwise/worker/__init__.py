"""One node: takes leases, has keepers run them, and reports what their journals say."""
