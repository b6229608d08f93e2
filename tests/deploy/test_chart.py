"""The chart's manifests, as Helm renders them. Nothing is installed or run."""

import json
import subprocess
from pathlib import Path

import pytest
import yaml

VALUES = {
    "image": "gapmend:test",
    "prefect": {"url": "http://prefect:4200/api"},
    "jobs": {"a": {"cron": "0 2 * * *", "job": ""}},
}


def run_helm(namespace="lab", **values):
    command = ["helm", "template", "r", Path(__file__).parents[2] / "deploy/chart", "-f", "-"]
    options = {"input": json.dumps(VALUES | values), "capture_output": True, "text": True}
    return subprocess.run([*command, "-n", namespace], **options)


def render_chart(namespace="lab", **values):
    """Return the objects by kind and name, and the pod templates of a run and a Dask worker."""
    process = run_helm(namespace, **values)
    assert not process.returncode, process.stderr
    documents = filter(None, yaml.safe_load_all(process.stdout))
    objects = {(x["kind"], x["metadata"]["name"]): x for x in documents}
    data = objects["ConfigMap", "r"]["data"]
    job = json.loads(data["release.json"])["template"]["job_configuration"]["job_manifest"]
    return objects, [job["spec"]["template"], json.loads(data["cluster.json"])[0]["spec"]["worker"]]


@pytest.mark.parametrize(("provider", "ports"), [("eks", {80}), ("gke", {80, 988}), ("aks", set())])
def test_workload_identity_reaches_every_pod_that_reads_data(provider, ports):
    account = {"provider": provider, "annotations": {"role": "x"}, "labels": {"team": "y"}}
    objects, pods = render_chart(serviceAccount=account)
    metadata = objects["ServiceAccount", "r-run"]["metadata"]
    assert metadata["annotations"] == {"role": "x"} and metadata["labels"]["team"] == "y"
    assert not objects["ServiceAccount", "r-prefect-worker"]["metadata"]["annotations"]
    for pod in pods:
        assert pod["spec"]["serviceAccountName"] == "r-run"
        assert ("azure.workload.identity/use" in pod["metadata"]["labels"]) == (provider == "aks")
        assert "AWS_ACCESS_KEY_ID" not in json.dumps(pod)  # It would take precedence.
    rules = [x for x in objects["NetworkPolicy", "r"]["spec"]["egress"] if "ipBlock" in str(x)]
    assert {port["port"] for rule in rules for port in rule["ports"]} == ports


def test_existing_service_account_is_bound_and_not_created():
    objects, pods = render_chart(serviceAccount={"provider": "eks", "name": "shared"})
    assert [name for kind, name in objects if kind == "ServiceAccount"] == ["r-prefect-worker"]
    assert objects["RoleBinding", "r-run"]["subjects"][0]["name"] == "shared"
    assert [pod["spec"]["serviceAccountName"] for pod in pods] == ["shared"] * 2


def test_absent_or_ignored_credentials_are_rejected():
    assert "set s3.secret, or serviceAccount.provider" in run_helm().stderr
    account = {"provider": "eks", "name": "shared", "annotations": {"role": "x"}}
    assert "do not apply to the existing" in run_helm(serviceAccount=account).stderr


@pytest.mark.parametrize(
    ("namespace", "pool"), [("lab", "lab-r"), ("prefect", "gapmend-prefect-r")]
)
def test_work_pool_avoids_reserved_prefix(namespace, pool):
    objects, _ = render_chart(namespace, s3={"secret": "s3"})
    assert json.loads(objects["ConfigMap", "r"]["data"]["release.json"])["pool"] == pool


def test_services_have_probes():
    objects, (_, dask_worker) = render_chart(s3={"secret": "s3"})
    worker, monitor = objects["Deployment", "r"]["spec"]["template"]["spec"]["containers"]
    for container in (worker, *dask_worker["spec"]["containers"]):
        assert {"startupProbe", "livenessProbe", "readinessProbe"} <= container.keys()
    assert "livenessProbe" in monitor
