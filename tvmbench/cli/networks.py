"""`tvmbench networks`"""

import json

from tvmbench.cli import options


def networks(as_json: options.Json = False) -> None:
    """List the built-in networks."""
    from tvmbench.frontends.builtin import manifests

    if as_json:
        listed = [manifest.model_dump(exclude={"options"}) for manifest in manifests()]
        print(json.dumps({"format": 1, "networks": listed}, indent=1))
        return
    for manifest in manifests():
        shape = "x".join(map(str, manifest.input))
        print(f"{manifest.name:<17}{shape:<11}{manifest.library:<13}{manifest.description}")
