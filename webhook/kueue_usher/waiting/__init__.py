"""Why a Workload waits, behind whom and until when. Nothing here does input or output, or reads a clock."""
