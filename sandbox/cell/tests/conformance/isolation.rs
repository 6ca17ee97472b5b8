//! What a command cannot reach.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use nix::unistd::geteuid;
use tollgate_sandbox::*;

use crate::harness::*;

on_every_backend! {
    async fn the_host_and_other_sessions_are_out_of_reach(host: Host) {
        let outside = host.outside("outside");
        host.session().await.ok("echo private >file").await;
        let session = host.open(CellSpec::new("two")).await;
        let (outside_path, other) = (outside.display(), host.managed_workspace());
        session.denied(&[
            &format!("cat {outside_path}/file"),
            &format!("echo x >{outside_path}/new"),
            &format!("chmod 777 {outside_path}/file"),
            &format!("touch -d 2001-01-01 {outside_path}/file"),
            &format!("ln -s {outside_path}/file link && chmod 777 link"),
            &format!("cat {}/file", other.display()),
            &format!("cat {}/data/token", host.folder.path().display()),
            &format!("touch {}/new", session.paths.store.display()),
            "cat /etc/shadow",
            "touch /usr/new",
            "touch /new",
        ]).await;
        assert_eq!(fs::read_dir(&outside).unwrap().count(), 1);
        assert_ne!(outside.join("file").metadata().unwrap().mode() & 0o777, 0o777);
    }

    async fn the_hosts_ports_and_sockets_are_out_of_reach(host: Host) {
        // At 127.0.0.1 a cell has a listener of its own, which may happen to get the same port.
        let listener = std::net::TcpListener::bind("127.0.0.2:0").unwrap();
        let session = host.session().await;
        session.denied(&[&format!("exec 3<>/dev/tcp/127.0.0.2/{}", listener.local_addr().unwrap().port())]).await;
        listener.set_nonblocking(true).unwrap();
        assert!(listener.accept().is_err());
    }

    async fn a_command_never_runs_as_root(host: Host) {
        let session = host.session().await;
        let status = session.ok("touch mine; grep -E '^(CapPrm|NoNewPrivs|Seccomp|SigBlk):' /proc/self/status; trap -p").await;
        let zero = "0".repeat(16);
        assert_eq!(status, format!("SigBlk:\t{zero}\nCapPrm:\t{zero}\nNoNewPrivs:\t1\nSeccomp:\t2\n"));
        let owner = if geteuid().is_root() { Config::DEFAULT_USER_ID } else { geteuid().as_raw() };
        assert_eq!(host.managed_workspace().join("mine").metadata().unwrap().uid(), owner);
        session.denied(&["chmod 4755 mine", "unshare -U true"]).await;
    }

    async fn a_command_inherits_nothing_and_cannot_look_into_its_runner(host: Host) {
        let session = host.session().await;
        assert_eq!(session.ok("ls /proc/$$/fd; true").await, "0\n1\n2\n");
        session.denied(&["cat /proc/$PPID/environ", "readlink /proc/$PPID/fd/0", "head -c0 /proc/$PPID/mem"]).await;
    }

    async fn a_readable_root_is_read_only_and_keeps_our_data_hidden(host: Host) {
        let tools = host.outside("tools");
        let session = host.open(CellSpec { readable_roots: vec![tools.clone()], ..CellSpec::new("one") }).await;
        assert_eq!(session.ok(&format!("cat {}/file", tools.display())).await, "outside\n");
        session.denied(&[&format!("echo x >{}/file", tools.display())]).await;

        let whole = host.folder.path().display();
        let session = host.open(CellSpec { readable_roots: vec![host.folder.path().into()], ..CellSpec::new("two") }).await;
        if host.lacks(Ability::CarveOuts) {
            return host.assert_refuses(Ability::CarveOuts, session.spawn("true").await);
        }
        session.ok(&format!("cat {whole}/tools/file")).await;
        session.denied(&[&format!("cat {whole}/data/token"), &format!("ls {whole}/data/sessions")]).await;
    }

    async fn an_attached_folder_is_used_in_place_and_never_removed(host: Host) {
        let folder = host.outside("project");
        let session = host.open(CellSpec { workspace: Workspace::Attached(folder.clone()), ..CellSpec::new("one") }).await;
        assert_eq!(session.ok("pwd; cat file >copy").await, format!("{}\n", folder.display()));
        assert!(session.cell.is_alive());
        let moved = folder.with_file_name("moved");
        fs::rename(&folder, &moved).unwrap();
        assert!(!session.cell.is_alive());
        session.cell.close().await;
        host.sandbox.remove_state("one").await.unwrap();
        assert_eq!(fs::read_to_string(moved.join("copy")).unwrap(), "outside\n");
    }

    async fn a_folder_that_root_owns_is_attached_as_its_owner_or_refused(host: Host) {
        let is_mapped = geteuid().is_root() && host.backend == SandboxType::Namespaces;
        let folder = host.folder.path().join("closed/project");
        fs::create_dir_all(&folder).unwrap();
        let spec = CellSpec { workspace: Workspace::Attached(folder.clone()), ..CellSpec::new("one") };
        if is_mapped {
            fs::set_permissions(folder.parent().unwrap(), fs::Permissions::from_mode(0o700)).unwrap();
            host.open(spec).await.ok("touch made && ! chmod u+s made").await;
            return assert_eq!(folder.join("made").metadata().unwrap().uid(), 0);
        }
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o555)).unwrap();
        let opened = async { host.session_in(host.sandbox.open_cell(spec.clone()).await?, spec).spawn("true").await };
        let refusal = opened.await.err().unwrap().to_string();
        assert!(refusal.starts_with(&format!("cannot attach {}", folder.display())), "{refusal}");
    }

    async fn an_outbound_connection_reaches_the_worker_with_its_name(host: Host) {
        let spec = CellSpec { network: true, ..CellSpec::new("one") };
        if host.lacks(Ability::Network) {
            return host.assert_refuses(Ability::Network, host.sandbox.open_cell(spec).await);
        }
        let session = host.open(spec).await;
        let connections = session.cell.take_connections().unwrap();
        let _child = session.spawn("cat </dev/tcp/mock.test/81").await.unwrap();
        let connection = connections.next().await.unwrap();
        assert_eq!((connection.host.as_str(), connection.port, connection.tag), ("mock.test", 81, Some(7)));
        session.cell.close().await;
        assert!(connections.next().await.is_none());
    }

    async fn an_unsandboxed_command_sees_the_host_but_is_not_root(host: Host) {
        let outside = host.outside("outside");
        let spec = CellSpec::new("one");
        let opened = host.sandbox.open_unsandboxed(spec.clone()).await;
        if host.is_fork {
            return assert!(opened.err().unwrap().to_string().contains("must be copied"));
        }
        let session = host.session_in(opened.unwrap(), spec);
        session.ok(&format!("test $(id -u) != 0 && echo 1 >~/kept && cp {0}/file . && touch {0}/new", outside.display())).await;
        assert_eq!(host.session().await.ok("cat file ~/kept").await, "outside\n1\n");
    }
}
