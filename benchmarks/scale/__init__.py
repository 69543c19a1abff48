import warnings

# Raised when the lab imports asyncssh, about key types that nobody chose.
warnings.filterwarnings("ignore", module=r"asyncssh\.")
