"""Label names as Prometheus and Alertmanager take them."""

import re
from collections.abc import Container, Iterable


def label_names(names: Iterable[str], taken: Container[str] = ()) -> list[str]:
    """A valid name for each, distinct from the others and from those that are taken.

    >>> label_names(["userAgent", "k8s.pod", "k8s-pod", "2xx", "stream"], taken={"stream"})
    ['userAgent', 'k8s_pod', 'label_k8s_pod', 'label_2xx', 'label_stream']
    """
    valid: list[str] = []
    for name in names:
        name = re.sub(r"[^a-zA-Z0-9]", "_", name)
        while name in taken or name in valid or not name[:1].isalpha():
            name = f"label_{name}"
        valid.append(name)
    return valid
