"""An admission webhook that labels workloads for Kueue."""

from kueue_usher import released

released.install()
