"""What runs in an Executor's containers. It is shipped into users' images: Python 3.9."""
