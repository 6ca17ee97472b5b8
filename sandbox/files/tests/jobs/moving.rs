//! Files and archives, in and out through pipes.

use std::io::{Read, Write, pipe};

use tollgate_files::{Job, JobError, JobErrorKind, Pack, ReadFile, Unpack, Unpacked, WriteFile, Written};

use crate::Site;

fn download<J: Job>(job: J) -> Result<Vec<u8>, JobError> {
    let (mut reader, writer) = pipe().unwrap();
    std::thread::scope(|scope| {
        let running = scope.spawn(|| job.run(vec![writer.into()]).map(drop));
        let mut bytes = Vec::new();
        reader.read_to_end(&mut bytes).unwrap();
        running.join().unwrap().map(|()| bytes)
    })
}

fn upload<J: Job>(job: J, bytes: &[u8], whole: bool) -> Result<J::Output, JobError> {
    let ((body, mut body_writer), (confirmation, mut confirmer)) = (pipe().unwrap(), pipe().unwrap());
    std::thread::scope(|scope| {
        scope
            .spawn(move || body_writer.write_all(bytes).and_then(|()| confirmer.write_all(&[1][..usize::from(whole)])));
        job.run(vec![body.into(), confirmation.into()])
    })
}

fn write(site: &Site, path: &str, bytes: &[u8], whole: bool) -> Result<Written, JobErrorKind> {
    let job =
        WriteFile { workspace: site.workspace.clone(), journal: site.journal.clone(), path: path.into(), max_bytes: 9 };
    upload(job, bytes, whole).map_err(|error| error.kind)
}

fn unpack(site: &Site, archive: &[u8]) -> Result<Unpacked, JobErrorKind> {
    let (workspace, journal) = (site.workspace.clone(), site.journal.clone());
    upload(Unpack { workspace, journal, max_bytes: 100_000, max_entries: 20 }, archive, true)
        .map_err(|error| error.kind)
}

#[test]
fn an_upload_lands_whole_or_not_at_all() {
    let site = Site::new("echo old > f; chmod 700 f");
    assert_eq!(write(&site, "f", b"cut", false), Err(JobErrorKind::Invalid));
    assert_eq!(write(&site, "new/f", b"0123456789", true), Err(JobErrorKind::TooLarge));
    assert_eq!(site.sh("ls -A; cat f"), "f\nold\n");
    assert_eq!(write(&site, "f", b"1\n", true), Ok(Written { bytes: 2, created: false }));
    assert_eq!(write(&site, "a/b/c", b"2\n", true), Ok(Written { bytes: 2, created: true }));
    assert_eq!(write(&site, "a", b"", true), Err(JobErrorKind::Conflict));
    assert_eq!(site.sh("ls -A; cat f a/b/c; stat -c %a f"), "a\nf\n1\n2\n700\n");
}

#[test]
fn a_path_cannot_leave_the_workspace() {
    let site = Site::new("echo in > f; echo out > ../outside; ln -s .. up; ln -s \"$PWD/f\" near; mkfifo pipe");
    let read = |path: &str| download(ReadFile { workspace: site.workspace.clone(), path: path.into() });
    assert_eq!(read("near").unwrap(), b"in\n");
    assert_eq!(read("none").unwrap_err().kind, JobErrorKind::NotFound);
    assert_eq!(read("pipe").unwrap_err().kind, JobErrorKind::Invalid);
    for path in ["../outside", "up/outside", site.workspace.with_file_name("outside").to_str().unwrap()] {
        assert_eq!(read(path).unwrap_err().kind, JobErrorKind::Denied);
        assert_eq!(write(&site, path, b"x", true), Err(JobErrorKind::Denied));
    }
}

#[test]
fn a_workspace_survives_the_trip_through_an_archive() {
    let source = Site::new(
        "mkdir -p empty d/e; seq 5000 > d/e/$(printf %0200d 1); echo x > run; chmod 755 run; ln run twin
         touch -d 2020-01-01 run; ln -s /no/where link; chmod 750 d",
    );
    let describe = "find . -mindepth 1 -printf '%p %y %m %l\n' | sort; stat -c %Y run; cat d/e/* twin";
    for archive in [download(Pack { workspace: source.workspace.clone() }).unwrap(), source.bytes("tar cz .")] {
        let copy = Site::new("echo old > run");
        unpack(&copy, &archive).unwrap();
        assert_eq!(copy.sh(describe), source.sh(describe));
    }
}

#[test]
fn sparse_files_and_padded_or_joined_gzip_streams_arrive_whole() {
    let source = Site::new("truncate -s 20K db; echo one >>db; truncate -s 60K db; echo two >>db; truncate -s 90K db");
    for script in [
        "tar cS --format=gnu db",
        "tar cS --format=pax --sparse-version=0.0 db",
        "tar cS --format=pax --sparse-version=0.1 db",
        "tar cS --format=pax --sparse-version=1.0 db",
        "tar cz db; head -c 9000 /dev/zero",
        "tar c db | head -c 30000 | gzip; tar c db | tail -c +30001 | gzip",
    ] {
        let copy = Site::new(":");
        assert_eq!(unpack(&copy, &source.bytes(script)), Ok(Unpacked { entries: 1, bytes: 90 << 10 }), "{script}");
        assert_eq!(copy.sh("ls; cksum db"), source.sh("ls; cksum db"), "{script}");
    }
}

#[test]
fn a_bad_archive_changes_nothing() {
    let source =
        Site::new("echo new > a; seq 9000 > b; mkdir d; touch d/f ../outside; ln -s .. up; truncate -s 1M big");
    let site = Site::new("echo old > a");
    for (script, refusal) in [
        ("tar cP a ../outside", JobErrorKind::Invalid),
        ("tar c a up up/outside", JobErrorKind::Conflict),
        ("tar c a b | head -c 9000", JobErrorKind::Invalid),
        ("tar c a b | head -c 1024", JobErrorKind::Invalid),
        ("tar cz a b | head -c -4", JobErrorKind::Invalid),
        ("cat b", JobErrorKind::Invalid),
        ("tar cz a d big", JobErrorKind::TooLarge),
        ("tar cS --format=pax a big", JobErrorKind::TooLarge),
        ("tar c a $(yes d | head -20)", JobErrorKind::TooLarge),
    ] {
        assert_eq!(unpack(&site, &source.bytes(script)), Err(refusal), "{script}");
        assert_eq!(site.sh("ls -A . ..; cat a"), ".:\na\n\n..:\njournal\nwork\nold\n", "{script}");
    }
}
