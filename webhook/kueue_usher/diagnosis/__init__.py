"""Why a run is in its state, and until when. Nothing here does input or output, or reads a clock."""
