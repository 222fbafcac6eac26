"""What the readers of model formats share."""
