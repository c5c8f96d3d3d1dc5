"""The image's, Compose's and Helm's files, checked by their own tools and against a real server."""

import base64
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import httpx
import pytest
import yaml
from kubernetes_validate import validate

import feedline as fl
from feedline_client import Client, FeedlineError
from feedline_service.settings import Settings
from tests.support.servers import ROOT, free_port

DEPLOY = ROOT / "deploy"
CHART = DEPLOY / "helm" / "feedline"
EVERYTHING = {
    "catalog": {"secretName": "database"},
    "tokens": {"secretName": "tokens"},
    "tls": {"secretName": "certificate"},
    "data": {"persistentVolumeClaim": {"claimName": "datasets"}},
    "env": {"FEEDLINE_MAX_PIPELINES": 1_000_000, "FEEDLINE_MEMORY_BUDGET": "4GiB"},
    "autoscaling": {"enabled": True, "openStreams": 64},
    "serviceMonitor": {"enabled": True, "labels": {"release": "prometheus"}},
}


def tool(name, *arguments, **variables):
    folders = [str(Path(sys.prefix, "deploy-tools", "bin")), os.environ["PATH"]]
    program = shutil.which(name, path=os.pathsep.join(folders))
    assert program, f"this test needs {name}, which `make test-all` installs"
    return subprocess.run(
        [program, *arguments], env=os.environ | variables, capture_output=True, text=True
    )


def instructions(kind):
    """The arguments of the Dockerfile's instructions of one kind."""
    text = (DEPLOY / "Dockerfile").read_text().replace("\\\n", " ")
    return re.findall(rf"^{kind} (.*)", text, re.MULTILINE)


def image_variables():
    return dict(pair.split("=") for line in instructions("ENV") for pair in shlex.split(line))


def assert_are_settings(variables):
    assert set(variables) <= {f"FEEDLINE_{name.upper()}" for name in Settings.model_fields}


def test_the_image_gets_every_package_and_runs_without_root():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    packages = project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    needed = {"pyproject.toml", project["project"]["readme"]}
    needed |= {package.split("/")[0] for package in packages}
    copies = [line.split()[:-1] for line in instructions("COPY") if not line.startswith("--from")]
    assert {source for sources in copies for source in sources} == needed
    assert set(re.findall(r"!(.*)", (DEPLOY / "Dockerfile.dockerignore").read_text())) == needed
    (extras,) = instructions("ARG")
    assert set(extras.split("=")[1].split(",")) <= set(project["project"]["optional-dependencies"])
    assert instructions("USER") == ["10001:10001"]
    assert_are_settings(name for name in image_variables() if name.startswith("FEEDLINE_"))


def test_compose_gives_prometheus_and_grafana_what_their_files_name(tmp_path):
    config = ("docker-compose", "--file", DEPLOY / "compose.yaml", "config", "--format", "json")
    given = {"FEEDLINE_TOKEN": "a", "FEEDLINE_READ_TOKEN": "b", "DATA_FOLDER": str(tmp_path)}
    assert "GRAFANA_PASSWORD" in tool(*config, **given).stderr
    checked = tool(*config, **given, GRAFANA_PASSWORD="c")
    assert (checked.returncode, checked.stderr) == (0, "")
    services = json.loads(checked.stdout)["services"]

    def mounted(service, path):
        binds = [each for each in services[service]["volumes"] if each["type"] == "bind"]
        (bind,) = [each for each in binds if Path(path).is_relative_to(each["target"])]
        return Path(bind["source"], Path(path).relative_to(bind["target"]))

    assert_are_settings(services["feedline"]["environment"])
    assert mounted("feedline", image_variables()["FEEDLINE_DATA"]) == tmp_path
    ports = [port for service in services.values() for port in service.get("ports", ())]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}

    prometheus = yaml.safe_load(mounted("prometheus", "/etc/prometheus/prometheus.yml").read_text())
    (job,) = prometheus["scrape_configs"]
    (secret,) = services["prometheus"]["secrets"]
    assert job["authorization"]["credentials_file"] == f"/run/secrets/{secret['source']}"
    assert job["dns_sd_configs"][0]["names"] == ["feedline"]
    provider = mounted("grafana", "/etc/grafana/provisioning/dashboards/feedline.yml")
    folder = yaml.safe_load(provider.read_text())["providers"][0]["options"]["path"]
    assert list(mounted("grafana", folder).glob("*.json"))


@pytest.fixture
def helm(tmp_path):
    def run(*command, **values):
        (tmp_path / "values.json").write_text(json.dumps({"image": {"repository": "x"}, **values}))
        return tool("helm", *command, CHART, "--values", tmp_path / "values.json")

    return run


def rendered(helm, **values):
    """The chart's objects by kind. Kubernetes's own must fit its schemas, with no unknown field."""
    assert helm("lint", "--strict", **values).returncode == 0
    objects = [*yaml.safe_load_all(helm("template", "team", **values).stdout)]
    for each in objects:
        if each["kind"] != "ServiceMonitor":
            validate(each, "1.33", strict=True)
    return {each["kind"]: each for each in objects}


def test_the_chart_with_everything_on(helm):
    objects = rendered(helm, **EVERYTHING)
    scaling = {"HorizontalPodAutoscaler", "PodDisruptionBudget"}
    assert objects.keys() == {"Deployment", "Service", "ServiceMonitor", *scaling}
    deployment, service = objects["Deployment"], objects["Service"]
    assert "replicas" not in deployment["spec"]
    target = objects["HorizontalPodAutoscaler"]["spec"]["scaleTargetRef"]
    assert target["name"] == deployment["metadata"]["name"]

    pod = deployment["spec"]["template"]
    (container,) = pod["spec"]["containers"]
    variables = {each["name"]: each.get("value") for each in container["env"]}
    assert_are_settings(variables)
    assert variables["FEEDLINE_MAX_PIPELINES"] == "1000000"
    assert container["readinessProbe"]["httpGet"]["scheme"] == "HTTPS"
    pause = int(container["lifecycle"]["preStop"]["exec"]["command"][1])
    grace = pod["spec"]["terminationGracePeriodSeconds"]
    assert 0 < pause < grace - int(variables["FEEDLINE_DRAIN_TIMEOUT"])
    mounts = {each["name"] for each in container["volumeMounts"]}
    assert mounts == {each["name"] for each in pod["spec"]["volumes"]}

    monitor = objects["ServiceMonitor"]
    assert monitor["metadata"]["labels"]["release"] == "prometheus"
    assert service["spec"]["selector"].items() <= pod["metadata"]["labels"].items()
    wanted = monitor["spec"]["selector"]["matchLabels"]
    assert wanted.items() <= service["metadata"]["labels"].items()
    (endpoint,) = monitor["spec"]["endpoints"]
    assert (endpoint["port"], endpoint["scheme"]) == (service["spec"]["ports"][0]["name"], "https")
    assert endpoint["authorization"]["credentials"] == {"name": "tokens", "key": "read-token"}


@pytest.mark.parametrize("values", [{"replicas": 2}, {"autoscaling": {"enabled": True}}])
def test_the_chart_refuses_replicas_that_share_no_catalog(helm, values):
    assert "catalog.secretName" in helm("template", "team", **values).stderr


def test_the_images_command_with_the_charts_variables_passes_the_probes(helm, tmp_path):
    objects = rendered(helm)
    assert objects.keys() == {"Deployment", "PersistentVolumeClaim", "Secret", "Service"}
    secret = {
        key: base64.b64decode(text).decode() for key, text in objects["Secret"]["data"].items()
    }
    (container,) = objects["Deployment"]["spec"]["template"]["spec"]["containers"]
    assert container["ports"][0]["containerPort"] == int(image_variables()["FEEDLINE_PORT"])
    variables = {
        each["name"]: each.get("value") or secret[each["valueFrom"]["secretKeyRef"]["key"]]
        for each in container["env"]
    }
    variables |= {
        "PATH": str(Path(sys.executable).parent),
        "HOME": str(tmp_path),
        "FEEDLINE_PORT": str(free_port()),
    }

    def run(*lines):
        command = [word for line in lines for word in json.loads(line.removeprefix("CMD "))]
        return subprocess.Popen(command, env=variables, cwd=tmp_path, stdout=subprocess.PIPE)

    with run(*instructions("ENTRYPOINT"), *instructions("CMD")) as server:
        try:
            url = server.stdout.readline().split()[-1].decode()
            for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
                path = container[probe]["httpGet"]["path"]
                assert httpx.get(url + path, trust_env=False, timeout=60).status_code == 200
            with run(*instructions("HEALTHCHECK")) as check:
                assert check.wait() == 0
            id = Client(url, secret["token"]).register(fl.Dataset.range(3))["id"]
            reader = Client(url, secret["read-token"])
            assert list(reader.stream(id)) == [0, 1, 2]
            with pytest.raises(FeedlineError, match="read"):
                reader.delete(id)
        finally:
            server.terminate()
    assert server.returncode == 0
