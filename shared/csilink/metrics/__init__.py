"""Accuracy and overhead metrics, which are the same offline and live."""
