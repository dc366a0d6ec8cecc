"""Reads and writes rosbag2 with no ROS installed."""
