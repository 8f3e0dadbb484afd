"""Training sets on disk: COCO, YOLO and Pascal VOC."""
