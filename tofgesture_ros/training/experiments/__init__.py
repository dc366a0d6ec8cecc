"""The experiments of the ring paper and the camera paper, on any data set."""
