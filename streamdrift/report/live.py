"""The one script of served pages, and the policies under which that script alone may run."""

import base64
import hashlib
from importlib import resources

RELOAD_SECONDS = 60
OFF = (
    "Answers over HTTP are off. To turn them on, put a secret into the variable STREAMDRIFT_TOKEN, and start watch "
    "with --token '${STREAMDRIFT_TOKEN}'. On Spark, pass token=."
)
SCRIPT = (resources.files(__package__) / "templates" / "live.js").read_text("utf-8")
_DIGEST = base64.b64encode(hashlib.sha256(SCRIPT.encode()).digest()).decode()

SAVED_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
LIVE_POLICY = f"{SAVED_POLICY}; script-src 'sha256-{_DIGEST}'; connect-src 'self'; form-action 'none'; base-uri 'none'"
