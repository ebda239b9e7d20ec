"""The launcher's commands, in order, on one cluster whose names and paths are as awkward as can be."""

import json
import os
import re
import shlex
import tarfile
from importlib import metadata

import pytest

from tests.lab.cluster import HEAD_START, Cluster, printed_json, read_until
from tests.lab.hosts import PLAIN, WITH_EXTRAS
from tests.waiting import until

AWKWARD = "a b'c\"$(touch pwned)`touch pwned`é"
NOISE = r"printf '\e[2J\e]0;title\a[bold red]marked[/]\n'"
FETCH = "python -c 'import sys, urllib.request as u; print(u.urlopen(sys.argv[1]).read().decode())' "


@pytest.fixture(scope="module")
def cluster(shared_lab):
    shared_lab.lighten()  # WITH_EXTRAS keeps Ray's own start.
    cluster = Cluster(
        shared_lab,
        1,
        {"programs": WITH_EXTRAS},
        cluster_name=AWKWARD,
        head_node_type=AWKWARD,
        available_node_types={AWKWARD: {"min_workers": 1, "max_workers": 1, "resources": {AWKWARD: 1}}},
        head_start_ray_commands=[HEAD_START.replace("--include-dashboard=false", "--dashboard-port=8300")],
        file_mounts={f"~/{AWKWARD}": AWKWARD},
        setup_commands=[NOISE],
        worker_setup_commands=["true"],
        rayfleet={"metrics_port": 44217},
    )
    (worker,) = cluster.workers  # Only the head needs the dashboard.
    worker.write(".bashrc", worker.read(".bashrc").replace(WITH_EXTRAS, f"{PLAIN}/bin"))
    cluster.laptop.write(f"{AWKWARD}/{AWKWARD}", "mounted")
    cluster.said = cluster.rayfleet(
        "exec", "--start", "--disable-usage-stats", "--no-config-cache", "-v", "echo started"
    )
    cluster.hosts = [cluster.head, *cluster.workers]
    return cluster


def test_exec_starts_the_cluster_only_if_it_does_not_run(cluster):
    assert cluster.said.stdout == "started\n"
    assert "is ready" in cluster.said.stderr
    assert cluster.peek()["coordinator"]["process_limit"] == min(os.cpu_count(), 2)
    assert cluster.rayfleet("exec", "--start", "echo again").text == "again\n"
    assert "needs a `docker` section" in cluster.rayfleet("exec", "--run-env=docker", "true", expect=2).stderr


def test_names_arrive_as_text_and_a_nodes_output_does_nothing_to_our_display(cluster):
    assert cluster.workers[0].read(f"{AWKWARD}/{AWKWARD}") == "mounted"
    assert (
        cluster.python("import json, ray; ray.init(); print(json.dumps(ray.cluster_resources()))")[AWKWARD]
        == 2
    )
    shown = cluster.said.stderr + cluster.rayfleet("logs", "head").stdout
    assert "[bold red]marked[/]" in shown
    assert "\x1b" not in shown + cluster.rayfleet("exec", "-A", NOISE).text
    assert [host.sh("find ~ /tmp -name pwned") for host in (*cluster.hosts, cluster.laptop)] == [""] * 3


def test_rays_logging_flags_and_spellings_are_taken(cluster):
    flags = ["--log-style=record", "--no-config-cache", "--redirect-command-output", "--use-normal-shells"]
    assert "\x1b[" in cluster.up(*flags, "--log-color=true")
    said = cluster.laptop.sh("rayfleet --logging-level debug --logging-format x get_head_ip cluster.yaml")
    assert said == cluster.head.ip
    assert cluster.rayfleet("get-worker-ips").stdout == f"{cluster.workers[0].ip}\n"
    assert "has no head" in cluster.laptop.run("rayfleet get-head-ip sandbox").stderr


def test_exec_on_all_nodes_names_each_line_and_gives_the_worst_status(cluster):
    head, worker = (host.ip for host in cluster.hosts)
    result = cluster.rayfleet(
        "exec", "--all-nodes", "printf $HOSTNAME; [ $HOSTNAME = head ] || exit 5", expect=5
    )
    assert sorted(result.stdout.splitlines()) == [f"{head}: head", f"{worker}: w1"]
    assert f"exit status 5 on {worker}" in result.stderr


def test_submit_passes_arguments_as_text(cluster):
    cluster.laptop.write(
        f"jobs/{AWKWARD}.py", "import json, sys; print(json.dumps(sys.argv[1:])); sys.exit(4)"
    )
    script = f"jobs/{AWKWARD}.py"
    assert printed_json(cluster.rayfleet("submit", script, "--", AWKWARD, "--stop", "", expect=4)) == [
        AWKWARD,
        "--stop",
        "",
    ]
    assert printed_json(cluster.rayfleet("submit", script, "--start", "--args=a 'b c'", expect=4)) == [
        "a",
        "b c",
    ]
    assert printed_json(cluster.rayfleet("submit", script, "--set", "a=b", expect=4)) == ["--set", "a=b"]
    assert "does not exist" in cluster.rayfleet("submit", "nothing.py", expect=2).stderr
    assert cluster.rayfleet("exec", "--", "printf", "%s|", AWKWARD, "-c", "").stdout == f"{AWKWARD}|-c||"


JOBS = """
import json, sys, rayfleet
name, words = sys.argv[1], ["printf", "%s|%s|\\n", sys.argv[1], ""]
done = rayfleet.submit_job(name, words)
assert rayfleet.stop_job(name, "waits")["status"] == "STOPPED"
statuses = {job["id"]: job["exit_status"] for job in rayfleet.list_jobs(name) if job["is_submitted"]}
print(json.dumps([rayfleet.get_job_logs(name, done), statuses.pop(done), statuses]))
"""


def test_a_job_can_be_left_followed_again_and_stopped_from_the_command_line_and_from_python(cluster):
    def job(verb, *arguments, expect=0):
        result = cluster.laptop.rayfleet("job", verb, AWKWARD, *arguments)
        assert result.returncode == expect, result.text
        return result

    assert (
        job("submit", "--id=waits", "--detach", "--", f"{NOISE}; echo begun; sleep 300").stdout == "waits\n"
    )
    assert "there is a job waits already" in job("submit", "--id=waits", "true", expect=2).stderr
    follower = cluster.laptop.start("echo $$; exec rayfleet job logs cluster.yaml waits --follow")
    pid = follower.stdout.readline().strip()
    # Ray flushes its own line, "Running entrypoint", after it has started the job: it may come anywhere.
    assert {"[bold red]marked[/]", "begun"} <= set(read_until(follower, "\nbegun\n").splitlines())
    cluster.laptop.signal("INT", pid)
    assert "was not stopped" in follower.stdout.read()
    assert re.search(r"waits +running", job("list").stdout)
    assert f"rayfleet job stop {shlex.quote(AWKWARD)} waits" in cluster.rayfleet("why", "head").stdout
    assert "the latest are: " in job("logs", "absent", expect=2).stderr

    cluster.laptop.write("jobs.py", JOBS)
    log, status, others = printed_json(cluster.laptop.run(f"python jobs.py {shlex.quote(AWKWARD)}"))
    assert (log.splitlines().count(f"{AWKWARD}||"), status, others) == (1, 0, {"waits": 1})


def test_attach_gives_a_terminal_with_job_control_on_any_node(cluster):
    for flags, name in (("", "head"), (f"--node-ip {cluster.workers[0].ip}", "w1")):
        shell = cluster.laptop.on_terminal(f"rayfleet attach cluster.yaml {flags}")
        shell.expect(r"\$ ")
        # The job itself says that it runs: a Ctrl-C that comes while bash starts one can end bash.
        shell.sendline("cat - /dev/tty <<< $HOSTNAME:$(stty size)")
        shell.expect(f"{name}:40 80")
        shell.sendintr()
        shell.expect(r"\$ ")
        shell.sendline("exit 6")
        shell.read()
        assert shell.wait() == 6
    assert "--new needs" in cluster.rayfleet("attach", "--new", expect=2).stderr


@pytest.mark.parametrize("program", ["tmux", "screen"])
def test_a_detached_command_goes_on_and_can_be_attached_to(cluster, program):
    cluster.head.write(".bashrc", cluster.head.read(".bashrc") + "export SCREENDIR=~/screens\n")
    cluster.laptop.write(
        "detached.py", f"print('left' + ' running'); open('{program}-ran', 'w').write('yes')"
    )
    if program == "screen":
        cluster.rayfleet("submit", "detached.py", "--screen", "--extra-screen-args=-S named")
        assert "named" in cluster.rayfleet("exec", "screen -ls; true").stdout
    else:
        cluster.rayfleet("rsync-up", "detached.py", "~/")
        cluster.rayfleet("exec", "--tmux", "python detached.py")
    until(lambda: cluster.head.read(f"{program}-ran"))
    for flags, expected in (("--new", r"\$ "), ("", "left running")):
        shell = cluster.laptop.on_terminal(f"rayfleet attach cluster.yaml --{program} {flags}")
        shell.expect(expected)
        shell.sendline("exit")
        shell.read()
        assert shell.wait() == 0


def test_the_dashboard_and_other_ports_answer_through_the_tunnel(cluster):
    token = cluster.head.read(".ray/auth_token")
    cluster.laptop.sh("rm .ray/auth_token")
    for flags, port in (("", 8265), ("-p 9000 --remote-port 8300", 9000)):
        tunnel = cluster.laptop.start(f"echo $$; exec rayfleet dashboard cluster.yaml {flags}")
        pid = tunnel.stdout.readline().strip()
        assert token not in read_until(tunnel, f"http://localhost:{port}")
        assert "<html" in cluster.laptop.sh(f"{FETCH} http://localhost:{port}/")
        assert "cannot be used" in cluster.rayfleet("dashboard", "-p", str(port), expect=2).stderr
        cluster.laptop.signal("INT", pid)
        assert (tunnel.wait(), cluster.laptop.read(".ray/auth_token")) == (0, token)
    server = cluster.laptop.start(
        "exec rayfleet exec cluster.yaml -p 9001 -p 9002 'timeout 20 python -um http.server 9002'"
    )
    read_until(server, "Serving HTTP")
    assert "detached.py" in cluster.laptop.sh(f"{FETCH} http://localhost:9002/")


def test_rsync_goes_both_ways_and_to_all_nodes(cluster):
    cluster.laptop.write(f"{AWKWARD}/new", "new")
    cluster.rayfleet("rsync-up", "--all-nodes")
    assert [host.read(f"{AWKWARD}/new") for host in cluster.hosts] == ["new"] * 2
    cluster.head.write(f"{AWKWARD}/result", "result")
    cluster.rayfleet("rsync-down", f"~/{AWKWARD}", "copy")
    cluster.rayfleet("rsync-down")
    assert [cluster.laptop.read(f"{folder}{AWKWARD}/result") for folder in ("", "copy/")] == ["result"] * 2
    cluster.laptop.sh(f"cd {shlex.quote(AWKWARD)}; rm new result")
    assert "does not exist" in cluster.rayfleet("rsync-down", "nothing", "here", expect=1).stderr
    assert "or neither" in cluster.rayfleet("rsync-up", "one", expect=2).stderr


def test_status_logs_events_and_metrics_can_be_watched(cluster):
    commands = (
        "monitor cluster.yaml --lines 1",
        "logs cluster.yaml --events --follow",
        "status cluster.yaml --watch --json",
    )
    monitor, events, watch = (cluster.laptop.start(f"exec timeout 60 rayfleet {each}") for each in commands)
    assert all(json.loads(watch.stdout.readline())["cluster"] == AWKWARD for _ in range(2))
    worker = cluster.workers[0]
    earlier = cluster.node(worker)["ray_node_id"]
    assert cluster.rayfleet("kill-random-node", "-y").stdout == f"Killed node with IP {worker.ip}\n"
    read_until(monitor, "restarting Ray")
    assert json.loads(read_until(events, "restarting Ray").splitlines()[-1])["node"] == worker.ip
    assert cluster.until_ready(worker, other_than=earlier)["launch_seconds"]["starting"] > 0
    status = cluster.rayfleet("status", "-v").stdout
    assert all(words in status for words in ("% CPU", " MiB", "worker process", "way to ready"))
    assert "worker process" not in cluster.rayfleet("status").stdout
    lines = cluster.head.sh(f"{FETCH} http://127.0.0.1:44217/metrics").splitlines()
    values = {
        line.partition("{")[0]: float(line.rpartition(" ")[2])
        for line in lines
        if 'SessionName="session_' in line
    }
    expected = {
        "active_nodes": 2,
        "pending_nodes": 0,
        "started_nodes_total": 1,
        "successful_updates_total": 2,
    }
    assert {name: values[f"autoscaler_{name}"] for name in expected} == expected
    assert cluster.laptop.run(f"{FETCH} http://{cluster.head.ip}:44217/metrics").returncode == 1


def test_prometheus_finds_what_rays_grafana_panels_ask_of_the_autoscaler(cluster):
    def found():
        listed = json.loads(cluster.head.sh("cat /tmp/ray/prom_metrics_service_discovery.json"))
        return [target for target in listed[0]["targets"] if target.endswith(":44217")]

    until(lambda: found() == ["127.0.0.1:44217"], "our address in place of that of Ray's monitor")
    served = cluster.head.sh(f"{FETCH} http://127.0.0.1:44217/metrics")
    panels = metadata.distribution("ray").locate_file("ray/dashboard/modules/metrics/dashboards").glob("*.py")
    asked = {name for file in panels for name in re.findall(r"sum\((autoscaler_\w+)", file.read_text())}
    assert "autoscaler_active_nodes" in asked <= set(re.findall(r"# TYPE (\w+)", served))
    for resource in ("CPU", "memory"):
        assert re.search(f'autoscaler_cluster_resources{{.*resource="{resource}"}} [1-9]', served)


def dumped(host, command):
    host.sh(f"{command} -o dump.tgz")
    with tarfile.open(host.home / "dump.tgz") as dump:
        return {
            each.name: dump.extractfile(each).read().decode(errors="replace")
            for each in dump
            if each.isfile()
        }


def test_a_dump_has_every_nodes_logs_and_no_secret_shows_anywhere(cluster):
    head, worker = cluster.hosts
    secrets = [head.read(".ray/auth_token"), *cluster.lab.private_key.splitlines()[2:-2]]
    visible = [
        cluster.log(),
        cluster.rayfleet("status", "--json").stdout,
        cluster.rayfleet("plan", "--json").stdout,
    ]
    visible += [cluster.rayfleet("logs", name).stdout for name in ("head", worker.ip, "--events")]
    visible.append(cluster.lab.as_root("ps -efww"))
    worker.sh("cat .ray/auth_token > /tmp/ray/session_latest/logs/careless.log")
    files = dumped(cluster.laptop, "rayfleet cluster-dump cluster.yaml -T /tmp/scratch")
    for name in ("logs/raylet.out", "logs/debug_state.txt", "pip_packages.txt", "processes.txt"):
        assert all(files[f"{host.ip}/{name}"] for host in cluster.hosts)
    assert {
        "rayfleet/status.json",
        "rayfleet/coordinator.log",
        f"rayfleet/logs/{worker.ip}.log",
    } <= files.keys()
    assert files[f"{worker.ip}/logs/careless.log"] == "***"
    assert not [secret for secret in secrets for text in (*visible, *files.values()) if secret in text]
    assert (
        head.sh(
            "find .rayfleet/clusters/*/head .ray -type f -perm /077 \\( -name '*key' -o -name '*token' \\)"
        )
        == ""
    )

    less = "--no-logs --no-pip --no-processes-verbose"
    files = dumped(cluster.laptop, f"rayfleet cluster-dump -h {worker.ip} -U tester -K key {less}")
    assert {name.partition("/")[2] for name in files} == {"logs/debug_state.txt", "processes.txt"}
    assert "sshd" not in files[f"{worker.ip}/processes.txt"]
    assert not [
        name
        for name in dumped(worker, "rayfleet cluster-dump -L --no-debug-state --no-pip --no-processes")
        if "debug_state" in name or "logs/" not in name
    ]


def test_stop_takes_the_cluster_down_after_a_detached_command_with_no_launcher_there(cluster):
    command = "until [ -e go ]; do sleep 0.1; done; echo its last words; exit 9"
    assert "the command's output will be lost" in cluster.rayfleet("exec", "--tmux", "--stop", command).stderr
    cluster.laptop.power_off()
    assert all(host.raylet() for host in cluster.hosts)
    cluster.head.write("go", "")
    until(lambda: not any(host.raylet() or host.processes("rayfleet internal") for host in cluster.hosts))
    assert cluster.head.sh("ls .rayfleet/clusters") == ""
    cluster.laptop.boot()
    assert "exit status 9" in cluster.rayfleet("status", expect=1).stderr
    assert "| its last words" in cluster.rayfleet("history").stdout


PROGRAM = """
import json, yaml
from orchestrator import sdk
config = yaml.safe_load(open("cluster.yaml"))
found = [sdk.create_or_update_cluster(config)["available_node_types"]["local.cluster.node"]["min_workers"]]
found += [sdk.get_head_node_ip("cluster.yaml"), *sdk.get_worker_node_ips(config)]
sdk.rsync(config, source="key", target="~/sent", down=False, ip_address=found[-1])
sdk.rsync(config, source="~/starts", target="starts", down=True, ip_address=found[-1])
output = sdk.run_on_cluster(config, cmd=r"printf '\\xff\\n'", with_output=True, port_forward=(9003, 22))
found.append(list(output))
try:
    sdk.run_on_cluster(config, cmd="exit 9")
except sdk.CommandFailed as error:
    found.append(error.returncode)
sdk.teardown_cluster(config, workers_only=True)
found.append([node["head"] for node in sdk.get_status(config)["nodes"]])
sdk.teardown_cluster(config)
try:
    sdk.get_head_node_ip(config)
except RuntimeError as error:
    found.append(str(error))
print(json.dumps(found))
"""


@pytest.mark.light
def test_the_python_api_runs_a_clusters_whole_life_and_exec_can_end_one(lab):
    cluster = Cluster(lab, 1)
    cluster.laptop.write("program.py", PROGRAM)
    found = json.loads(cluster.laptop.sh("python program.py"))
    assert found == [
        1,
        cluster.head.ip,
        cluster.workers[0].ip,
        [255, 10],
        9,
        [True],
        "lab has no head; `rayfleet up` starts it",
    ]
    assert (cluster.workers[0].read("sent"), cluster.laptop.read("starts")) == (lab.private_key, "start\n")
    assert cluster.rayfleet("exec", "--start", "--stop", "echo done; exit 3", expect=3).stdout == "done\n"
    assert (cluster.head.raylet(), cluster.workers[0].raylet()) == (None, None)


@pytest.mark.light
def test_every_command_takes_another_cluster_name(lab):
    cluster = Cluster(lab, 0)
    cluster.laptop.write("job.py", "print('ran')")

    def named(verb, *arguments):
        return cluster.rayfleet(verb, "-n", "other", *arguments).stdout

    assert "other is ready" in named("up")
    assert json.loads(named("status", "--json"))["cluster"] == "other"
    assert "lab is not running" in cluster.rayfleet("status", expect=1).stderr
    assert "give the cluster file" in cluster.laptop.run("rayfleet status").stderr
    for verb in ("validate", "plan"):
        assert json.loads(named(verb, "--json"))["cluster"] == "other"
    assert "it is the head" in named("why")
    assert "ready: alive" in named("logs")
    read_until(cluster.laptop.start("exec timeout 20 rayfleet monitor -n other cluster.yaml"), "ready: alive")
    assert (named("get-head-ip"), named("get-worker-ips")) == (f"{cluster.head.ip}\n", "")
    assert "--include-dashboard=false" in cluster.rayfleet("dashboard", "-n", "other", expect=1).stderr
    assert named("submit", "job.py") == "ran\n"
    named("rsync-up", "job.py", "sent.py")
    named("rsync-down", "sent.py", "back.py")
    assert cluster.laptop.read("back.py") == "print('ran')"
    assert "clusters/other/" in named("exec", "command -v rayfleet; echo $PATH")
    assert "no ready worker node" in cluster.rayfleet("kill-random-node", "-yn", "other", expect=1).stderr
    assert "Wrote other_" in named("cluster-dump", "--no-pip")
    named("stop")
    assert not cluster.head.processes("internal coordinate")
    named("down", "-y")
    until(lambda: not cluster.head.processes("sshd"))
    assert cluster.head.ray_processes() == {}
    cluster.head.until_no_processes()
