"""A real Kubernetes control plane on loopback, and a fake node.

The node runs each pod's own command and environment as a local process. bubblewrap gives it the
pod's mounts, user and read-only root, an address in 127.0.0.0/8, and the Services' names.
"""

import base64
import json
import os
import re
import shutil
import socket
import ssl
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import httpx
from servers import LOOPBACK, Server, find_free_port, wait_until_remote

TOKEN = "test-administrator-token"


class ControlPlane:
    def __init__(self, directory):
        self.directory, self.port = directory, find_free_port()
        key, self.ca_certificate = directory / "accounts.key", directory / "api/apiserver.crt"
        subprocess.run(["openssl", "genrsa", "-out", key, "2048"], check=True, capture_output=True)
        (directory / "tokens.csv").write_text(f"{TOKEN},admin,admin,system:masters\n")
        (directory / "audit.json").write_text(json.dumps(AUDIT_POLICY))
        client_url, peer_url = (f"http://{LOOPBACK}:{find_free_port()}" for _ in range(2))
        etcd = {"listen-client-urls": client_url, "advertise-client-urls": client_url}
        etcd |= {"listen-peer-urls": peer_url, "initial-advertise-peer-urls": peer_url}
        etcd |= {"initial-cluster": f"default={peer_url}"}
        api = {"etcd-servers": client_url, "cert-dir": directory / "api", "secure-port": self.port}
        api |= {"bind-address": LOOPBACK, "advertise-address": LOOPBACK}
        api |= {"endpoint-reconciler-type": "none", "service-cluster-ip-range": "10.96.0.0/24"}
        api |= {"authorization-mode": "RBAC", "token-auth-file": directory / "tokens.csv"}
        api |= {f"service-account-{x}-file": key for x in ("key", "signing-key")}
        api |= {"service-account-issuer": "tests", "audit-policy-file": directory / "audit.json"}
        api |= {"audit-log-path": directory / "audit.log"}
        self.servers = [
            self._start_process("etcd", etcd),
            self._start_process("kube-apiserver", api),
        ]
        self.url, self.config = f"https://{LOOPBACK}:{self.port}", directory / "kubeconfig"
        cluster = {"server": self.url, "certificate-authority": str(self.ca_certificate)}
        sections = {"cluster": cluster, "user": {"token": TOKEN}}
        sections["context"] = {"cluster": "x", "user": "x"}
        config = {f"{key}s": [{"name": "x", key: value}] for key, value in sections.items()}
        self.config.write_text(json.dumps(config | {"current-context": "x"}))
        check_ready = "get", "--raw", "/readyz"
        wait_until_remote(lambda: not self.run_kubectl(*check_ready, check=False).returncode, 120)
        ssl_context = ssl.create_default_context(cafile=self.ca_certificate)
        headers = {"Authorization": f"Bearer {TOKEN}"}
        self.api = httpx.Client(base_url=self.url, verify=ssl_context, headers=headers, timeout=60)
        manager = {"kubeconfig": self.config, "secure-port": 0, "leader-elect": "false"}
        manager["root-ca-file"] = self.ca_certificate
        self.servers.append(self._start_process("kube-controller-manager", manager))

    def run_command(self, *command, check=True):
        environment = os.environ | {"KUBECONFIG": str(self.config)}
        process = subprocess.run(
            list(map(str, command)), env=environment, capture_output=True, text=True
        )
        assert not (check and process.returncode), process.stderr
        return process

    def run_kubectl(self, *arguments, check=True):
        return self.run_command("kubectl", *arguments, check=check)

    def list_objects(self, kinds, namespace):
        output = self.run_kubectl("get", kinds, "-n", namespace, "-ojson").stdout
        return json.loads(output)["items"]

    def read_audit_log(self):
        """Return the API requests of service accounts."""
        lines = (self.directory / "audit.log").read_text().splitlines()
        return list(map(json.loads, lines))

    def kill_servers(self):
        for server in self.servers:
            server.kill()

    def _start_process(self, program, flags):
        command = [program, *(f"--{name}={value}" for name, value in flags.items())]
        return Server(command, self.directory / program)


AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [{"level": "Metadata", "userGroups": ["system:serviceaccounts"]}],
}


class Node:
    def __init__(self, control_plane, namespace, image):
        self.control_plane, self.namespace, self.image = control_plane, namespace, image
        self.api_path = f"/api/v1/namespaces/{namespace}"
        self.hosts = control_plane.directory / "hosts"
        self.hosts.write_text(f"{LOOPBACK} localhost\n")
        self.pods, self.all_pods, self.stopped = {}, [], threading.Event()
        self.thread = threading.Thread(target=self._run_sync_loop)
        self.thread.start()

    def build_sandbox_command(self, command, mounts, user=0, hostname="localhost"):
        sandbox = ["bwrap", "--unshare-user", "--uid", user, "--gid", user, "--die-with-parent"]
        sandbox += ["--unshare-pid", "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"]
        sandbox += ["--tmpfs", "/run", "--tmpfs", "/tmp", "--ro-bind", self.hosts, "/etc/hosts"]
        sandbox += ["--unshare-uts", "--hostname", hostname]
        for target, (source, bind_flag) in mounts.items():
            sandbox += [bind_flag, source, target.replace("/var/run", "/run")]
        for path in (Path(__file__).parents[2], sys.prefix, self.image.home):  # if under /tmp
            sandbox += ["--ro-bind", path, path]
        return [*sandbox, "--chdir", "/tmp", *command]

    def kill_pods(self):
        self.stopped.set()
        self.thread.join()
        for pod in self.pods.values():
            pod.kill_containers()

    def _run_sync_loop(self):
        while not self.stopped.wait(1):
            manifests = {x["metadata"]["uid"]: x for x in self.get_object("pods")["items"]}
            for uid, spec in manifests.items():
                if uid not in self.pods:
                    self.pods[uid] = Pod(self, spec, f"127.0.9.{len(self.pods) + 1}")
                    self.all_pods.append(self.pods[uid])
            for uid, pod in self.pods.items():
                with suppress(httpx.HTTPStatusError):  # Its secrets may not exist yet.
                    pod.update_state() if uid in manifests else pod.kill_containers()

    def get_object(self, path):
        return self.control_plane.api.get(f"{self.api_path}/{path}").raise_for_status().json()


class Pod:
    def __init__(self, node, manifest, address):
        self.node, self.manifest, self.address = node, manifest, address
        self.name, self.labels = manifest["metadata"]["name"], manifest["metadata"]["labels"]
        self.spec, self.directory = manifest["spec"], node.control_plane.directory / self.name
        self.init_containers = list(self.spec.get("initContainers", []))
        self.init_server, self.servers, self.state = None, {}, None
        self.directory.mkdir()
        names = [self.name[:63]]
        if self.labels.get("dask.org/component") == "scheduler":
            service = f"{self.labels['dask.org/cluster-name']}-scheduler.{node.namespace}"
            names += [service, f"{service}.svc"]
        with node.hosts.open("a") as hosts:
            hosts.write(f"{address} {' '.join(names)}\n")

    def update_state(self):
        if self.init_server and self.init_server.process.poll() != 0:
            return
        if self.init_containers:
            self.init_server = self._start_process(self.init_containers[0])
            self.init_containers.pop(0)
        else:
            self._update_containers()

    def kill_containers(self):
        for server in filter(None, [self.init_server, *self.servers.values()]):
            server.kill()

    def read_log(self):
        return "".join(path.read_text() for path in self.directory.glob("*/log"))

    def _update_containers(self):
        is_restarted = self.spec["restartPolicy"] == "Always"
        for container in self.spec["containers"]:
            server = self.servers.get(container["name"])
            if not server or (is_restarted and server.process.poll() is not None):
                self.servers[container["name"]] = self._start_process(container)
        statuses = [server.process.poll() for server in self.servers.values()]
        if None not in statuses:
            self._report_status("Failed" if any(statuses) else "Succeeded", ready=False)
        elif self.state != ("Running", True):
            probes = [(x, x[key]) for x in self.spec["containers"] for key in x if "Probe" in key]
            self._report_status("Running", all(self._run_probe(*x) for x in probes))

    def _run_probe(self, container, probe):
        if "exec" in probe:
            command = self._build_command(container, probe["exec"]["command"])
            return not subprocess.run(list(map(str, command)), capture_output=True).returncode
        ports = {port["name"]: port["containerPort"] for port in container.get("ports", [])}
        action = probe.get("httpGet") or probe["tcpSocket"]
        port = ports.get(action["port"], action["port"])
        with suppress(httpx.TransportError, OSError):
            if "httpGet" in probe:
                return httpx.get(f"http://{self.address}:{port}{action['path']}").is_success
            socket.create_connection((self.address, port), 5).close()
            return True
        return False

    def _report_status(self, phase, ready):
        if self.state != (phase, ready):
            self.state = phase, ready
            conditions = [{"type": x, "status": str(ready)} for x in ("Ready", "ContainersReady")]
            self.node.control_plane.api.patch(
                f"{self.node.api_path}/pods/{self.name}/status",
                json={"status": {"phase": phase, "conditions": conditions}},
                headers={"Content-Type": "application/merge-patch+json"},
            )

    def _build_command(self, container, arguments):
        volumes = {x["name"]: x for x in self.spec["volumes"]}
        mounts = {
            x["mountPath"]: (
                self._create_volume(volumes[x["name"]]),
                "--ro-bind" if x.get("readOnly") else "--bind",
            )
            for x in container["volumeMounts"]
        }
        user = self.spec["securityContext"]["runAsUser"]
        command = self.node.build_sandbox_command(arguments, mounts, user, self.name[:63])
        return [shutil.which(command[0]), *command[1:]]

    def _start_process(self, container):
        environment = {"PATH": os.defpath, **self.node.image.environment}
        environment |= {
            "KUBERNETES_SERVICE_HOST": LOOPBACK,
            "KUBERNETES_SERVICE_PORT": str(self.node.control_plane.port),
        }
        for entry in container["env"]:
            if (value := self._resolve_variable(entry, container)) is not None:
                environment[entry["name"]] = value
        arguments = [
            re.sub(r"\$\((\w+)\)", lambda x: environment[x[1]], x) for x in container["args"]
        ]
        command = self._build_command(container, [self.node.image.entry_point, *arguments])
        return Server(command, self.directory / container["name"], environment)

    def _resolve_variable(self, entry, container):
        source = entry.get("valueFrom", {})
        if secret := source.get("secretKeyRef"):
            value = self.node.get_object(f"secrets/{secret['name']}")["data"].get(secret["key"])
            assert value or secret.get("optional")
            return value and base64.b64decode(value).decode()
        if field := source.get("fieldRef", {}).get("fieldPath"):
            return self.address if field == "status.podIP" else self.labels[field.split("'")[1]]
        if "resourceFieldRef" in source:
            return str(int(container["resources"]["limits"]["memory"].removesuffix("Gi")) * 2**30)
        return entry.get("value", "")

    def _create_volume(self, volume):
        if (directory := self.directory / volume["name"]).exists():
            return directory
        files, node = {}, self.node
        if "configMap" in volume:
            files = node.get_object(f"configmaps/{volume['configMap']['name']}")["data"]
        elif "secret" in volume:
            data = node.get_object(f"secrets/{volume['secret']['secretName']}")["data"]
            files = {name: base64.b64decode(value).decode() for name, value in data.items()}
        elif "projected" in volume:
            path = f"{node.api_path}/serviceaccounts/{self.spec['serviceAccountName']}/token"
            response = node.control_plane.api.post(path, json={}).raise_for_status()
            token = response.json()["status"]["token"]
            files = {"token": token, "namespace": node.namespace}
            files["ca.crt"] = node.control_plane.ca_certificate.read_text()
        directory.mkdir()
        for name, text in files.items():
            Path(directory, name).write_text(text)
        return directory
