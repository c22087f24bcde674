"""What every kyarn server uses: the listener, logging, metrics and mounted keys."""
