"""`kueue-usher top`: who uses the accelerators, and who waits for them."""
