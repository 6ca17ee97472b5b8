//! What programs expect of a whole machine, and the writable system over an image.

use std::fs;
use std::process::Command;

use tokio::io::AsyncReadExt;
use tollgate_sandbox::limits::Limits;
use tollgate_sandbox::*;

use crate::environments::{install, small_root};
use crate::harness::*;

/// The spec of a cell on a small image, or `None` if the backend refuses that by name.
async fn on_an_image(host: &Host) -> Option<CellSpec> {
    let root = host.folder.path().join("image");
    let spec = CellSpec { rootfs: Some(root.clone()), writable_system: true, ..CellSpec::new("one") };
    if host.lacks(Ability::Environments) {
        host.assert_refuses(Ability::Environments, host.sandbox.open_cell(spec).await);
        return None;
    }
    small_root(&root);
    for name in "sh cat chmod chown chroot grep id ln mkdir mkfifo mknod mount rm stat timeout unshare".split(' ') {
        let folder = if name == "chroot" { "/usr/sbin" } else { "/bin" };
        install(&root, &format!("{folder}/{name}"));
    }
    if nix::unistd::geteuid().is_root() {
        let owner = format!("{0}:{0}", Config::DEFAULT_USER_ID);
        assert!(Command::new("chown").args(["-hR", &owner]).arg(&root).status().unwrap().success());
    }
    Some(spec)
}

on_every_backend! {
    async fn a_folder_may_be_setgid_and_a_file_may_not(host: Host) {
        let outside = host.outside("outside");
        let session = host.open(CellSpec { readable_roots: vec![outside.clone()], ..CellSpec::new("one") }).await;
        let script = "mkdir -p a/b && touch f && chmod 2775 a && cp -a a c && (cd a/b && chmod g+s ../b) \
                      && stat -c %a a a/b c";
        assert_eq!(session.ok(script).await, "2775\n2755\n2775\n");
        session.ok(&format!("ln -s f to-file && ln -s {} to-outside", outside.display())).await;
        let direct = format!("chmod g+s {}", outside.display());
        session.denied(&["chmod g+s f", "chmod g+s to-file", "chmod u+s f", "chmod g+s to-outside", &direct]).await;
    }

    async fn programs_take_the_sessions_memory_for_the_machines(host: Host) {
        let limits = Limits { memory_mb: 400, ..Limits::default() };
        let session = host.open(CellSpec { limits, ..CellSpec::new("one") }).await;
        assert_eq!(session.ok("echo $(($(getconf _PHYS_PAGES) * $(getconf PAGESIZE) >> 20))").await, "400\n");
        if !host.lacks(Ability::PrivateSystem) {
            assert_eq!(session.ok("awk '/^MemTotal/ { print $2 }' /proc/meminfo").await, "409600\n");
        }
    }

    async fn the_usual_places_are_there(host: Host) {
        let elsewhere = tempfile::tempdir_in("/var/tmp").unwrap();
        let script = "export TERM=dumb; set -e; tput bold; tput setaf 1; tput sgr0; clear; dpkg -s bash >/dev/null";
        assert_eq!(host.session().await.ok(script).await, "");
        if host.lacks(Ability::PrivateSystem) {
            return;
        }
        let script = "touch /var/tmp/a /run/lock/b /var/run/postgresql/c && grep -q proc /etc/mtab && ls /sys/class/net";
        assert_eq!(host.session().await.ok(script).await, "lo\n");

        let inner = elsewhere.path().join("inner");
        fs::set_permissions(elsewhere.path(), std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
        fs::create_dir(&inner).unwrap();
        let session = host.open(CellSpec { readable_roots: vec![inner.clone()], ..CellSpec::new("two") }).await;
        session.ok(script).await;
        session.denied(&[&format!("touch {}/a", inner.display()), &format!("touch {}/../a", inner.display())]).await;
    }

    async fn sudo_on_the_hosts_system_says_to_use_an_image(host: Host) {
        let (exit, output) = host.session().await.run("sudo true").await;
        assert!(exit.outcome == Outcome::Exited(1) && output.contains("a session that has an image"), "{output}");
    }

    async fn each_kind_of_view_sees_its_own_system(host: Host) {
        let Some(spec) = on_an_image(&host).await else { return };
        let session = host.open(spec.clone()).await;
        session.ok("mkdir /app && echo 1 >/app/f && echo changed >/etc/os-release && rm /bin/stat").await;
        let look = "cat /etc/os-release; test -e /app && echo app; true";
        assert_eq!(session.through(ViewKind::ReadOnly, &[]).ok(look).await, "changed\napp\n");
        assert_eq!(session.through(ViewKind::Widened, &[]).ok(look).await, "small\n");
        let of_the_host = fs::read_to_string("/etc/os-release").unwrap();
        assert_eq!(session.through(ViewKind::Service, &[]).ok(look).await, of_the_host);
        for kind in [ViewKind::ReadOnly, ViewKind::Widened, ViewKind::Service] {
            session.through(kind, &[]).denied(&["mkdir /new", "sudo mkdir /etc/new"]).await;
        }
        let narrowed = session.through(ViewKind::Normal, &[("/app", Access::Read), ("/etc/os-release", Access::None)]);
        narrowed.denied(&["echo 2 >/app/f", "cat /etc/os-release"]).await;

        let rehearsal = host.open(CellSpec { rehearsal: Some("try".into()), ..spec.clone() }).await;
        assert_eq!(rehearsal.ok("echo 2 >>/app/f; cat /app/f").await, "1\n2\n");
        rehearsal.cell.close().await;
        session.cell.close().await;
        let again = host.open(spec.clone()).await;
        assert_eq!(again.ok("cat /app/f; test ! -e /bin/stat").await, "1\n");
        let other = host.open(CellSpec { name: "two".into(), ..spec }).await;
        assert_eq!(other.ok(look).await, "small\n");
        again.cell.close().await;
        host.sandbox.remove_state("one").await.unwrap();
    }

    async fn sudo_gives_no_rights(host: Host) {
        let Some(spec) = on_an_image(&host).await else { return };
        // Not beneath /tmp, where FIFOs can be written whatever the mount.
        let folder = tempfile::tempdir_in("/var/tmp").unwrap();
        let (readable, grantable) = (host.outside(&format!("{}/in", folder.path().display())), host.outside("grantable"));
        let pipe = readable.join("pipe");
        assert!(Command::new("mkfifo").args(["-m", "666"]).arg(&pipe).status().unwrap().success());
        let spec = CellSpec { readable_roots: vec![readable.clone()], grantable_roots: vec![grantable.clone()], ..spec };
        let session = host.open(spec).await;
        let script = "id -u; sudo id -u; sudo -u nobody id -u; sudo grep CapEff /proc/self/status; \
                      sudo sh -c 'echo >/etc/f; chown 33:33 /etc/f && chmod 4750 /etc/f && mknod /etc/d b 8 0' \
                      && stat -c '%u %a' /etc/f && test ! -e /etc/d && sudo mkfifo /etc/p && test -p /etc/p";
        assert_eq!(session.ok(script).await, "1000\n0\n1000\nCapEff:\t0000000000000000\n1000 750\n");
        session.ok("echo >f").await;
        let (readable, grantable) = (readable.display(), grantable.display());
        let refused = [
            "unshare -U true".to_owned(),
            "unshare -m true".into(),
            "mount -t tmpfs none /etc".into(),
            "chroot / true".into(),
            "chmod u+s f".into(),
            "echo >/run/tollgate/bin/sudo".into(),
            "echo >/dev/new".into(),
            "echo >/proc/meminfo".into(),
            "cat /run/tollgate/stage/image/etc/os-release".into(),
            format!("echo >{readable}/file"),
            format!("exec 3<>{readable}/pipe"),
            format!("cat {grantable}/file"),
            format!("chmod 700 {grantable}; echo >{grantable}/new"),
        ];
        for script in refused {
            session.denied(&[&format!("sudo sh -c '{script}'")]).await;
        }
    }

    async fn a_server_in_a_cell_can_be_listed_and_reached(host: Host) {
        let session = host.open(CellSpec { network: !host.lacks(Ability::Network), ..CellSpec::new("one") }).await;
        let on_the_host = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let serve = "import socket; s = socket.create_server(('127.0.0.7', 5000)); print('up', flush=True); \
                     s.accept()[0].sendall(b'hello')";
        let script = if host.lacks(Ability::LocalSockets) { "echo up; sleep 60".into() } else { format!("python3 -c \"{serve}\"") };
        let mut child = session.spawn(&script).await.unwrap();
        read_until(&mut child, "up").await;
        assert!(session.cell.connect(on_the_host.local_addr().unwrap().port()).await.unwrap().is_none());
        let ports: Vec<_> = session.cell.ports().await.unwrap().iter().map(|found| found.port).collect();
        if host.lacks(Ability::LocalSockets) {
            return assert!(ports.is_empty());
        }
        assert_eq!(ports, [5000]);
        let mut text = String::new();
        session.cell.connect(5000).await.unwrap().unwrap().read_to_string(&mut text).await.unwrap();
        assert_eq!(text, "hello");
    }
}
