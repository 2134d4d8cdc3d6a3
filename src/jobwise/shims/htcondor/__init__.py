"""The commands of HTCondor."""
