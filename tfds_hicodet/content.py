"""Names things after their content."""

import hashlib
import json
from typing import Any


def content_key(**inputs: Any) -> str:
    text = json.dumps({"format": 1, **inputs}, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:20]
