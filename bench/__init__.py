"""Speed and memory, measured on a real control plane on loopback. See `python -m bench --help`."""
