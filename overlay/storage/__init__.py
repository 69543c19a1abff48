"""XRootD: which files there are, and which sites hold them."""
