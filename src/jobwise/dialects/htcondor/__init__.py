"""HTCondor: its submit language, ClassAd expressions and event log."""
