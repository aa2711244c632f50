"""Settings for the Hugging Face client, which reads them when it is imported."""

import os

_LONGEST_SECONDS = 2_000_000  # poll() counts milliseconds in 32 bits, and the client passes its timeout straight on


def bound_timeouts() -> None:
    """People set a huge timeout to mean none, and a download then fails with "timeout is too large"."""
    for name in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):
        if (seconds := os.environ.get(name, "")).isdecimal():
            os.environ[name] = str(min(int(seconds), _LONGEST_SECONDS))
