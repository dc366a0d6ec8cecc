"""Hand gestures for ROS 2, from a ring of depth sensors or a camera."""
