"""The chart, on a real API server with RBAC, the real Dask operator, and the image's install."""

import json
import os
import re
from pathlib import Path
from types import SimpleNamespace

import dask_kubernetes
import numpy as np
import pytest
import s3fs
from distributed import Client, Security
from node import ControlPlane, Node
from servers import BIN, SECRET, YEARLY_CRON, Server, start_s3_server, wait_until_remote

from gapmend.pipelines import run_job
from gapmend.pipelines.demo import write_demo
from gapmend.storage import read_layer

ROOT = Path(__file__).parents[2]
NAMESPACE = "prefect-lab"  # Prefect reserves this prefix in the names of work pools.
PER_RUN_KINDS = (
    "daskclusters,daskautoscalers,daskworkergroups,deployments,services,networkpolicies,secrets"
)
JOBS = {
    "cohorts": 'job = "omics"\neach = "s3://data/in/*"\noutput = "s3://data/out"\n'
    'settle_seconds = 0\nnetwork = "mirna:mrna"\n[layers]\nmrna = "mrna.tsv"\nmirna = "mirna.tsv"',
    "slow": 'job = "phylo"\ninput = "s3://data/in/a/matrix.phy"\noutput = "s3://data/slow"\n'
    'method = "mf"\nreplicates = 5000',
}


def describe_image():
    """Describe the output of deploy/install.sh, with the Dockerfile's environment."""
    text, home = (ROOT / "deploy/Dockerfile").read_text(), os.environ["GAPMEND_IMAGE"]
    environment = {"NUMBA_CPU_NAME": re.search(r"CPU=(\S+)", text)[1], "NUMBA_CPU_FEATURES": ""}
    return SimpleNamespace(
        entry_point=f"{home}/bin/enter", home=Path(home), environment=environment
    )


class KubernetesEnvironment:
    def __init__(self, directory, prefect, webhook, add_finalizer):
        self.directory, (s3, s3_environment) = directory, start_s3_server(directory)
        add_finalizer(s3.kill)
        self.filesystem = s3fs.S3FileSystem(
            key="test",
            secret=SECRET,
            endpoint_url=s3_environment["AWS_ENDPOINT_URL"],
            use_listings_cache=False,
        )
        write_demo(directory / "demo")
        self.filesystem.mkdir("data")
        self.filesystem.put(str(directory / "demo"), "data/in/a", recursive=True)

        self.control_plane = control_plane = ControlPlane(directory)
        add_finalizer(control_plane.kill_servers)
        chart_directory = Path(dask_kubernetes.__file__).parent / "operator/deployment/helm"
        control_plane.run_kubectl("create", "-f", chart_directory / "dask-kubernetes-operator/crds")
        control_plane.run_kubectl("create", "namespace", NAMESPACE)
        labels = [f"pod-security.kubernetes.io/{mode}=restricted" for mode in ("enforce", "warn")]
        control_plane.run_kubectl("label", "namespace", NAMESPACE, *labels)
        secrets = {"s3": {k: x for k, x in s3_environment.items() if "KEY" in k}}
        secrets["prefect"] = {"PREFECT_API_AUTH_STRING": prefect.password}
        secrets["prefect"]["GAPMEND_WEBHOOK"] = webhook.url
        for name, data in secrets.items():
            values = [f"--from-literal={key}={value}" for key, value in data.items()]
            control_plane.run_kubectl("create", "-n", NAMESPACE, "secret", "generic", name, *values)

        self.node = Node(control_plane, NAMESPACE, describe_image())
        add_finalizer(self.node.kill_pods)
        operator = [BIN / "kopf", "run", "-m", "dask_kubernetes.operator.controller", "-A"]
        command = self.node.build_sandbox_command(
            operator, {str(directory): (directory, "--ro-bind")}
        )
        environment = os.environ | {"KUBECONFIG": str(control_plane.config), "HOME": "/tmp"}
        add_finalizer(Server(command, directory / "operator", environment).kill)
        self.values = {"image": "gapmend:test", "maxWorkers": 2, "keepFinishedSeconds": 15}
        self.values["prefect"] = {"url": prefect.url, "secret": "prefect"}
        self.values["s3"] = {"endpoint": s3_environment["AWS_ENDPOINT_URL"], "secret": "s3"}
        self.values["serviceAccount"] = {"provider": "aks", "annotations": {"client-id": "1"}}
        self.helm_result = self.install_chart(JOBS)

    def install_chart(self, jobs, cron=YEARLY_CRON, **overrides):
        values = (
            self.values
            | overrides
            | {"jobs": {name: {"cron": cron, "job": x} for name, x in jobs.items()}}
        )
        (path := self.directory / "values.json").write_text(json.dumps(values))
        command = "upgrade", "--install", "gapmend", ROOT / "deploy/chart", "-n", NAMESPACE
        return self.control_plane.run_command(
            "helm", *command, "-f", path, "--wait", "--timeout", "10m"
        )

    def list_run_objects(self):
        objects = self.control_plane.list_objects(PER_RUN_KINDS, NAMESPACE)
        return [x for x in objects if re.match("gapmend-[0-9a-f]{8}", x["metadata"]["name"])]

    def find_pods(self, label, value):
        return [pod for pod in self.node.all_pods if pod.labels.get(label) == value]


@pytest.fixture(scope="module")
def kubernetes(tmp_path_factory, prefect, webhook, request):
    return KubernetesEnvironment(
        tmp_path_factory.mktemp("kubernetes"), prefect, webhook, request.addfinalizer
    )


def test_chart_meets_enforced_restricted_security_level(kubernetes):
    assert "violate" not in kubernetes.helm_result.stderr
    unrestricted = kubernetes.control_plane.run_kubectl(
        "run", "x", "--image=x", "-n", NAMESPACE, check=False
    )
    assert "violates PodSecurity" in unrestricted.stderr


def test_run_creates_cluster_completes_job_and_cleans_up(kubernetes, prefect):
    control_plane = kubernetes.control_plane
    run = prefect.create_flow_run("cohorts")
    wait_until_remote(lambda: prefect.get_state(run) in ("Completed", "Failed", "Crashed"))
    assert prefect.get_state(run) == "Completed", prefect.read_log(run)
    worker = kubernetes.find_pods("dask.org/component", "worker")[0]
    (flow,) = kubernetes.find_pods("prefect.io/flow-run-id", run["id"])
    assert "Downloading flow code" not in flow.read_log()
    for pod in (flow, worker):
        assert pod.spec["serviceAccountName"] == "gapmend-run"
        assert pod.labels["azure.workload.identity/use"] == "true"
    assert worker.state == ("Running", True) and not worker.spec["automountServiceAccountToken"]
    assert SECRET not in json.dumps([pod.manifest for pod in kubernetes.node.all_pods])
    release = control_plane.run_command("helm", "get", "all", "gapmend", "-n", NAMESPACE)
    assert SECRET not in release.stdout
    assert not any(SECRET in pod.read_log() for pod in kubernetes.node.all_pods)

    layers = {name: str(kubernetes.directory / f"demo/{name}.tsv") for name in ("mrna", "mirna")}
    local = {"job": "omics", "layers": layers, "network": "mirna:mrna"}
    key = run_job(**local | {"output": kubernetes.directory / "local"})["key"]
    assert json.loads(kubernetes.filesystem.cat("data/out/a/latest.json"))["key"] == key
    kubernetes.filesystem.get(f"data/out/a/{key}/mrna.tsv", str(kubernetes.directory / "mrna.tsv"))
    expected, actual = (
        read_layer(kubernetes.directory / x).values for x in ("local/mrna.tsv", "mrna.tsv")
    )
    np.testing.assert_allclose(actual, expected, atol=1e-3)  # The image targets a generic CPU.
    for pod in (flow, worker):  # Compiling a kernel would add a cache file.
        kernels = [
            x.rglob("*.nbc")
            for x in (pod.directory / "scratch/kernels", kubernetes.node.image.home / "kernels")
        ]
        assert len(list(kernels[0])) == len(list(kernels[1])) > 0

    wait_until_remote(
        lambda: not (kubernetes.list_run_objects() or control_plane.list_objects("jobs", NAMESPACE))
    )
    requests = control_plane.read_audit_log()
    allowed = {
        (x["user"]["username"].rpartition(":")[2], x["verb"], x["objectRef"]["resource"])
        for x in requests
        if "objectRef" in x and x["responseStatus"]["code"] < 300
    }
    assert ("gapmend-prefect-worker", "create", "jobs") in allowed
    assert {("gapmend-run", verb, "daskclusters") for verb in ("create", "delete")} <= allowed
    assert not [x["requestURI"] for x in requests if x["responseStatus"]["code"] == 403]


def test_run_after_server_restart_completes_and_starts_no_cluster(kubernetes, prefect):
    prefect.kill()
    prefect.restore_process()
    scheduler_count = len(kubernetes.find_pods("dask.org/component", "scheduler"))
    run = prefect.create_flow_run("cohorts")
    wait_until_remote(lambda: prefect.get_state(run) == "Completed")
    assert len(kubernetes.find_pods("dask.org/component", "scheduler")) == scheduler_count


def test_cluster_scales_rejects_unauthorised_clients_and_is_deleted_with_run(
    kubernetes, prefect, webhook
):
    run = prefect.create_flow_run("slow")
    (cluster,) = wait_until_remote(
        lambda: kubernetes.control_plane.list_objects("daskclusters", NAMESPACE)
    )
    assert cluster["metadata"]["ownerReferences"][0]["kind"] == "Job"

    def find_cluster_pods(component):
        cluster_pods = kubernetes.find_pods("dask.org/cluster-name", cluster["metadata"]["name"])
        return [pod for pod in cluster_pods if pod.labels["dask.org/component"] == component]

    wait_until_remote(
        lambda: sum("Registered to" in pod.read_log() for pod in find_cluster_pods("worker")) == 2
    )
    for protocol, security in {"tcp": None, "tls": Security.temporary()}.items():
        with pytest.raises(OSError):
            Client(
                f"{protocol}://{find_cluster_pods('scheduler')[0].address}:8786",
                security=security,
                timeout=5,
            )
    (policy,) = (x["spec"] for x in kubernetes.list_run_objects() if x["kind"] == "NetworkPolicy")
    (flow,) = kubernetes.find_pods("prefect.io/flow-run-id", run["id"])
    selectors = [x["podSelector"]["matchLabels"].items() for x in policy["ingress"][0]["from"]]
    admitted = {
        pod for pod in kubernetes.node.all_pods if any(x <= pod.labels.items() for x in selectors)
    }
    assert admitted == {flow, *find_cluster_pods("scheduler"), *find_cluster_pods("worker")}
    assert len(admitted) == 4

    prefect.wait_for_state(prefect.create_flow_run("slow"), "Cancelled")
    assert prefect.get_state(run) == "Running"
    flow.kill_containers()
    webhook.wait_for_alert(prefect, run, "Crashed")
    wait_until_remote(lambda: not kubernetes.list_run_objects())


@pytest.mark.parametrize("account", ["prefect-worker", "run"])
def test_service_account_cannot_read_secrets_or_use_other_namespaces(kubernetes, account):
    def is_allowed(*action):
        user = f"--as=system:serviceaccount:{NAMESPACE}:gapmend-{account}"
        process = kubernetes.control_plane.run_kubectl("auth", "can-i", user, *action, check=False)
        return process.stdout.split()[0] == "yes"

    kind = "jobs" if account == "prefect-worker" else "daskclusters"
    assert is_allowed("create", kind, "-n", NAMESPACE)
    assert not is_allowed("create", kind, "-n", "default")
    assert not any(
        is_allowed(*x.split(), "-n", NAMESPACE)
        for x in ("get secrets", "list secrets", "create pods")
    )


def test_upgrade_updates_and_removes_schedules(kubernetes, prefect):
    kubernetes.install_chart({"cohorts": JOBS["cohorts"]}, "0 3 1 1 *", waitLimitHours=0.003)
    (deployment,) = prefect.send_request("deployments/filter")
    assert [x["schedule"]["cron"] for x in deployment["schedules"]] == ["0 3 1 1 *"]
    names = [automation["name"] for automation in prefect.send_request("automations/filter")]
    assert len(names) == 5 and all("cohorts" in name for name in names)
    queue = prefect.send_request(f"work_queues/{deployment['work_queue_id']}", "GET")
    assert queue["concurrency_limit"] == 2


def test_monitor_reports_outage_of_server(kubernetes, prefect, webhook):
    kubernetes.install_chart({"cohorts": JOBS["cohorts"]}, "0 3 1 1 *", waitLimitHours=0.003)
    prefect.kill()
    (alert,) = wait_until_remote(lambda: [x for x in webhook.messages if "unavail" in x["text"]])
    assert alert["url"].startswith(f"{prefect.url.removesuffix('/api')}/runs")
