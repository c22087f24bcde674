"""Builds the Hadoop configuration that `kyarn exec` gives its command."""
