"""What is seen of a photograph: boxes, poses, views and features, and the one cache of them."""
