"""SAM 2, as a segmenter and as a tracker."""
