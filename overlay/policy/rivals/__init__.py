"""Our own renderings of how other systems provision, to measure the default policy against."""
