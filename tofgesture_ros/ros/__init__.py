"""The nodes, and the plan of which to start. Only this package imports rclpy."""
