//! Cells that differ from the host: another root filesystem, and rehearsals.

use std::fs;
use std::path::Path;

use tollgate_sandbox::*;

use crate::harness::*;

/// Copies a program of the host's into an image, with the libraries it needs.
pub fn install(root: &Path, program: &str) {
    let libraries = String::from_utf8(std::process::Command::new("ldd").arg(program).output().unwrap().stdout).unwrap();
    for file in libraries.split_whitespace().filter(|word| word.starts_with('/')).chain([program]) {
        let copy = root.join(&file[1..]);
        fs::create_dir_all(copy.parent().unwrap()).unwrap();
        assert!(std::process::Command::new("cp").arg(file).arg(copy).status().unwrap().success());
    }
}

pub fn small_root(root: &Path) {
    install(root, "/bin/bash");
    fs::create_dir(root.join("etc")).unwrap();
    fs::write(root.join("etc/os-release"), "small\n").unwrap();
    std::os::unix::fs::symlink("/nowhere", root.join("etc/resolv.conf")).unwrap();
}

on_every_backend! {
    async fn a_root_filesystem_replaces_the_hosts(host: Host) {
        let root = host.folder.path().join("image");
        let files = vec![("note".into(), b"noted\n"[..].into())];
        let spec = CellSpec { rootfs: Some(root.clone()), files, ..CellSpec::new("one") };
        if host.lacks(Ability::Environments) {
            return host.assert_refuses(Ability::Environments, host.sandbox.open_cell(spec).await);
        }
        small_root(&root);
        let session = host.open(spec).await;
        let script = format!("echo $(</etc/os-release) $(<{FILES_DIR}/note) /bin/* >f; echo $(<f) /usr/bin/*");
        assert_eq!(session.ok(&script).await, "small noted /bin/bash /usr/bin/*\n");
        session.denied(&["echo x >/etc/os-release", "echo x >/bin/new"]).await;
        assert_eq!(session.ask("read", "/etc/os-release").await, "small\n");
        assert_eq!(fs::read_dir(root.join("etc")).unwrap().count(), 2);
    }

    async fn ssh_starts_in_an_image_whose_settings_it_would_reject(host: Host) {
        let root = host.folder.path().join("image");
        let spec = CellSpec { rootfs: Some(root.clone()), ..CellSpec::new("one") };
        if host.lacks(Ability::Environments) {
            return host.assert_refuses(Ability::Environments, host.sandbox.open_cell(spec).await);
        }
        small_root(&root);
        install(&root, "/usr/bin/ssh");
        let settings = root.join("etc/ssh");
        fs::create_dir_all(settings.join("ssh_config.d")).unwrap();
        fs::write(settings.join("ssh_config"), "Include /etc/ssh/ssh_config.d/*.conf\n").unwrap();
        fs::write(settings.join("ssh_config.d/site.conf"), "ForwardAgent no\n").unwrap();
        let loaded = host.open(spec).await.ok("ssh -G git.test 2>&1").await;
        assert!(loaded.contains("hostname git.test\n"), "{loaded}");
    }

    async fn a_rehearsal_leaves_its_writes_in_a_layer(host: Host) {
        let project = host.outside("project");
        let real = CellSpec { workspace: Workspace::Attached(project.clone()), ..CellSpec::new("one") };
        let spec = CellSpec { rehearsal: Some("try".into()), ..real.clone() };
        if host.lacks(Ability::Rehearsal) {
            return host.assert_refuses(Ability::Rehearsal, host.sandbox.open_cell(spec).await);
        }
        let session = host.open(real).await;
        session.ok("echo 1 >.env").await;
        let rehearsal = host.open(spec).await.through(ViewKind::Normal, &[(".env", Access::None)]);
        assert_eq!(rehearsal.ok("echo more >>file; echo h >~/h; echo t >/tmp/t; cat file").await, "outside\nmore\n");
        rehearsal.denied(&["cat .env"]).await;
        rehearsal.cell.close().await;

        assert_eq!(session.ok("cat file; test ! -e ~/h -a ! -e /tmp/t").await, "outside\n");
        let (service, layers) = (session.through(ViewKind::Service, &[]), session.paths.store.join("layers/try"));
        for (file, content) in [("0/upper/file", "outside\nmore\n"), ("1/upper/h", "h\n"), ("2/upper/t", "t\n")] {
            assert_eq!(service.ask("read", layers.join(file)).await, content);
        }
        session.cell.close().await;
        host.sandbox.remove_state("one").await.unwrap();
    }
}
