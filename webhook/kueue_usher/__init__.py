"""An admission webhook that labels workloads for Kueue."""
