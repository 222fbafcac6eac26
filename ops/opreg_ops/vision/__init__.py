"""Detection: regions of interest, anchors and suppression."""
