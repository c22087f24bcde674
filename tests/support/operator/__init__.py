"""The operator's real rules under a virtual clock, with a fake API server and fake sidecars."""
