import warnings

# About key types that nobody chose. These benchmarks import asyncssh before the lab, which would silence it.
warnings.filterwarnings("ignore", module=r"asyncssh\.")
