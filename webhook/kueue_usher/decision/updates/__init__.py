"""What an update gets back, and which changes Kueue would heed."""
