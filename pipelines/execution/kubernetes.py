"""A Dask cluster for one run, created by the Dask operator from the chart's manifests."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import dask.config
from distributed import Client, Security
from kr8s.objects import NetworkPolicy, Secret, new_class

from ...imputation.errors import SetupError

_STARTUP_TIMEOUT = 900
_DASK = "kubernetes.dask.org/v1"
_KINDS = {
    "DaskCluster": new_class("DaskCluster", _DASK, asyncio=False),
    "DaskAutoscaler": new_class("DaskAutoscaler", _DASK, asyncio=False),
    "NetworkPolicy": NetworkPolicy,
    "Secret": Secret,
}


@contextmanager
def open_operator_cluster(manifests: str) -> Iterator[str]:
    """Yield the scheduler's address. This pod's Job owns the cluster, so a kill deletes it too.

    A TLS certificate created for the run admits only its pods.
    """
    job, uid = os.environ["GAPMEND_JOB_NAME"], os.environ["GAPMEND_JOB_UID"]
    name, security = f"gapmend-{uid[:13]}", Security.temporary()
    certificate, key = security.tls_client_cert, security.tls_client_key
    placeholders = {"@CLUSTER@": name, "@JOB@": uid, "@CERTIFICATE@": certificate, "@KEY@": key}
    text = Path(manifests).read_text()
    for placeholder, value in placeholders.items():
        text = text.replace(placeholder, json.dumps(value)[1:-1])
    first, *others = json.loads(text)
    address = f"tls://{name}-scheduler.{first['metadata']['namespace']}.svc:8786"
    tls = {"ca-file": certificate, "client.cert": certificate, "client.key": key}
    print(f"Starting the Dask cluster {name}.")
    cluster = _create_resource(
        first, {"apiVersion": "batch/v1", "kind": "Job", "name": job, "uid": uid}
    )
    try:
        owner = {"apiVersion": _DASK, "kind": first["kind"], "name": name}
        for manifest in others:
            _create_resource(manifest, owner | {"uid": cluster.metadata.uid})
        with dask.config.set({f"distributed.comm.tls.{x}": value for x, value in tls.items()}):
            try:
                Client(address, timeout=_STARTUP_TIMEOUT, set_as_default=False).close()
            except OSError:
                raise SetupError(
                    f"the Dask cluster {name} did not start; look at its pods and the operator"
                ) from None
            yield address
    finally:
        with suppress(Exception):
            cluster.delete()


def _create_resource(manifest: dict[str, Any], owner: dict[str, str]) -> Any:
    manifest["metadata"]["ownerReferences"] = [owner]
    try:
        (resource := _KINDS[manifest["kind"]](manifest)).create()
    except Exception as error:
        raise SetupError(f"Kubernetes did not create a {manifest['kind']}: {error}") from None
    return resource
