"""Places in a stream: checkpoints, another mixture, and an epoch's last batches."""
