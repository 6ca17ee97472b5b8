"""Brings up the Compose file as docs/deploy.md says. Then checks it under a pod's limits, and with writable cgroups."""

import json
import os
from pathlib import Path

from api import Client, Json, eventually
from commands import expect, run, step
from served import (
    IMAGE_SETTINGS,
    PATIENCE_SECONDS,
    PORT,
    Sandboxed,
    check_approval,
    check_images_and_forks,
    check_limits,
    check_preview,
    many_processes,
    wait_until_ready,
)

CHECKOUT = Path("/root/tollgate")
CONTAINER = "tollgate-tollgate-1"
SETTINGS = '[storage]\nurl = "file:///srv/storage"\nsave_seconds = 1\n[teams.web]\n'
POD_LIMITS = {"mem_limit": "512m", "memswap_limit": "512m", "pids_limit": 400}

# Each takes twice the container's memory, unless it is stopped.
FILL = 'for (1..1024) { $chunk = "a" x (1 << 20); %s } sleep 60'
HOGS = {
    "its heap": FILL % "push @kept, $chunk",
    # No process maps this memory. 319 is memfd_create.
    "a file in memory": '$name = "hog"; open $file, ">&=", syscall 319, $name, 0;' + FILL % "syswrite $file, $chunk",
}


def up(**settings: Json) -> Client:
    """Starts the services, or replaces Tollgate's with one that has these further settings."""
    service = {"volumes": ["/srv/busybox.tar:/srv/busybox.tar:ro"], **settings}
    # A check every two seconds would take most of an emulated processor.
    postgres = {"healthcheck": {"interval": "15s"}, "volumes": ["/share/machine/postgres.sh:/postgres.sh:ro"]}
    Path("test.yml").write_text(json.dumps({"services": {"tollgate": service, "postgres": postgres}}))
    run("docker compose up --detach")
    wait_until_ready()
    return Client(PORT, run("docker compose exec -T tollgate cat /var/lib/tollgate/admin-token"))


def inspect(field: str) -> str:
    return run(f"docker inspect --format '{{{{{field}}}}}' {CONTAINER}")


def check() -> None:
    CHECKOUT.mkdir()
    os.chdir(CHECKOUT)
    run("cp -r /share/{Dockerfile,docker-compose*.yml,deploy,tollgate} .")
    with open("deploy/tollgate.toml", "a") as config:
        config.write(IMAGE_SETTINGS + SETTINGS)
    print(run("docker version --format 'Docker {{.Server.Version}}'; docker compose version"))
    try:
        check_as_shipped()
        check_under_a_pods_limits()
        check_with_writable_cgroups()
    finally:
        print(run("docker compose logs --tail 20"))


def check_as_shipped() -> None:
    with step("the image is built"):
        run("""
            echo "POSTGRES_PASSWORD=$(openssl rand -hex 24)" >.env
            install -m 644 deploy/apparmor/tollgate-container /etc/apparmor.d/
            apparmor_parser -r /etc/apparmor.d/tollgate-container
            echo COMPOSE_FILE=docker-compose.yml:docker-compose.apparmor.yml:test.yml >>.env
            echo 'services: {}' >test.yml
            docker compose build
        """)
    with step("the services start, under the seccomp and AppArmor profiles"):
        admin = up()
        run("docker compose logs tollgate | grep 'sign in'")
        process = Path("/proc", inspect(".State.Pid"))
        assert (process / "attr/current").read_text().strip() == "tollgate-container (enforce)"
        assert "Seccomp:\t2" in (process / "status").read_text()
    check_approval(admin)
    check_limits(admin, "monitored")
    check_images_and_forks(admin)
    check_preview(admin)
    with expect("a team's session uses the image's programs, and is saved"):
        token = admin.post("/v1/tokens", {"name": "backend", "role": "agent", "team": "web"})["token"]
        session = Sandboxed.create(Client(PORT, token))
        script = "git init -q && echo 'int main() {}' | cc -xc - && ./a.out && node -p 6*7 && python3 -c 'print(1)'"
        assert session.output(script) == "42\n1"
        assert session.info()["team"] == "web"
        eventually("the save", lambda: session.info()["saved"], PATIENCE_SECONDS, pause=1)


def check_under_a_pods_limits() -> None:
    with step("the container starts again, with limits of its own"):
        admin = up(**POD_LIMITS)
        pid = inspect(".State.Pid")
        # As Kubernetes does: if the kernel kills one process for memory, it kills all.
        Path(f"/sys/fs/cgroup/system.slice/docker-{inspect('.Id')}.scope/memory.oom.group").write_text("1")
        greedy, neighbour = Sandboxed.create(admin), Sandboxed.create(admin)
        neighbour.output("sleep 3000 >/dev/null 2>&1 &")
    for place, script in HOGS.items():
        with expect(f"a session that fills {place} is stopped"):
            call = greedy.call(f"head -c 150M /dev/zero >/dev/shm/file; perl -e '{script}'")
            assert call["result"]["outcome"] == "out_of_memory", call
            assert greedy.output("test ! -e /dev/shm/file && echo alive") == "alive"
    with expect("a session that starts too many processes is stopped"):
        assert "limits.processes" in json.dumps(greedy.call(many_processes(800))["item"])
        assert run(f"docker exec {CONTAINER} cat /sys/fs/cgroup/pids.events") == "max 0"
    with expect("the server and the other session's process have lived through that"):
        assert neighbour.output("pgrep -c sleep") == "1"
        assert inspect(".State.Pid") == pid


def check_with_writable_cgroups() -> None:
    with step("the container starts again, with a cgroup that it may write"):
        admin = up(**POD_LIMITS, runtime="writable-cgroups")
    check_limits(admin, "enforced")
    with expect("doctor says the same, and the health check passes"):
        run("docker compose exec -T tollgate tollgate doctor | grep '^ok *limits'")
        eventually("health", lambda: inspect(".State.Health.Status") == "healthy", PATIENCE_SECONDS, pause=2)
