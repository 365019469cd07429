"""From raw frames and video to aligned silhouettes."""
