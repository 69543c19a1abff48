"""COBalD's and TARDIS's configuration files, and the way from them to ours."""
