"""The services that masters, clients and sidecars call, and their transports."""
