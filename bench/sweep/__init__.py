"""Times each feature at three sizes, to find costs that grow faster than their work."""
