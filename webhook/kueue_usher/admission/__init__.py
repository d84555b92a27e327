"""An AdmissionReview in, and a response with a JSON Patch out. It knows nothing of HTTP."""
