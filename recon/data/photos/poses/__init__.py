"""Structure from motion, for a folder of photos that come without cameras."""
