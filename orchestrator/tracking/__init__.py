"""Everything that goes to MLflow. Only the driver writes to it."""
