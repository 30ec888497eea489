"""Search and the overview, and the follower that keeps both up with the calls."""
