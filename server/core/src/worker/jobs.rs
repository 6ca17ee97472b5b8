//! Sends file work into a view, and serves it there.

use std::{os::fd::OwnedFd, path::PathBuf};

use tollgate_files::{Job, JobError, JobErrorKind};
use tollgate_model::{Error, Result};
use tollgate_sandbox::{Sandbox, View};

/// The outer error is the cell's, and the inner one the job's own.
pub async fn try_run<J: Job>(view: &View, job: J, fds: Vec<OwnedFd>) -> Result<Result<J::Output, JobError>> {
    decode::<J>(&view.request(&encode(job)?, fds).await?)
}

/// Runs a job on folders as they are on the disk. It can read the first of `folders`, and write the second.
pub async fn run_on_disk<J: Job>(
    sandbox: &Sandbox,
    folders: (Vec<PathBuf>, Vec<PathBuf>),
    job: J,
    fds: Vec<OwnedFd>,
) -> Result<J::Output> {
    Ok(decode::<J>(&sandbox.request_on_disk(folders, &encode(job)?, fds).await?)??)
}

fn encode<J: Job>(job: J) -> Result<Vec<u8>> {
    postcard::to_stdvec(&(J::NAME, job)).map_err(|error| Error::Invalid(error.to_string()))
}

fn decode<J: Job>(reply: &[u8]) -> Result<Result<J::Output, JobError>> {
    postcard::from_bytes(reply).map_err(|error| Error::Internal(format!("the cell's reply is garbled: {error}")))
}

pub async fn run<J: Job>(view: &View, job: J, fds: Vec<OwnedFd>) -> Result<J::Output> {
    Ok(try_run(view, job, fds).await??)
}

/// Runs one kind of job from its encoding.
pub type Server = fn(&[u8], Vec<OwnedFd>) -> Vec<u8>;

pub const fn entry<J: Job>() -> (&'static str, Server) {
    (J::NAME, |encoded, fds| {
        let garbled = |error: postcard::Error| JobError::new(JobErrorKind::Other, error.to_string());
        let reply = postcard::from_bytes::<J>(encoded).map_err(garbled).and_then(|job| job.run(fds));
        postcard::to_stdvec(&reply).unwrap_or_else(|error| failure(garbled(error)))
    })
}

fn failure(error: JobError) -> Vec<u8> {
    postcard::to_stdvec(&Err::<(), _>(error)).unwrap_or_default()
}

pub const FILE_JOBS: &[(&str, Server)] = &[
    entry::<tollgate_files::EditFiles>(),
    entry::<tollgate_files::FitImage>(),
    entry::<tollgate_files::Glob>(),
    entry::<tollgate_files::Grep>(),
    entry::<tollgate_files::Inspect>(),
    entry::<tollgate_files::ListDir>(),
    entry::<tollgate_files::ListFolder>(),
    entry::<tollgate_files::Locate>(),
    entry::<tollgate_files::Pack>(),
    entry::<tollgate_files::ReadFile>(),
    entry::<tollgate_files::Recover>(),
    entry::<tollgate_files::SearchFiles>(),
    entry::<tollgate_files::Stat>(),
    entry::<tollgate_files::Unpack>(),
    entry::<tollgate_files::UnpackLayer>(),
    entry::<tollgate_files::ViewImage>(),
    entry::<tollgate_files::ViewText>(),
    entry::<tollgate_files::WriteFile>(),
    entry::<tollgate_push::FindRepositories>(),
    entry::<tollgate_workspace::Combine>(),
    entry::<tollgate_workspace::Restore>(),
    entry::<tollgate_workspace::Save>(),
];

/// The cell's side of `run`.
pub fn serve(tables: &[&[(&str, Server)]], request: &[u8], fds: Vec<OwnedFd>) -> Vec<u8> {
    let (name, encoded) = postcard::take_from_bytes::<&str>(request).unwrap_or_default();
    match tables.iter().copied().flatten().find(|(known, _)| *known == name) {
        Some((_, server)) => server(encoded, fds),
        None => failure(JobError::new(JobErrorKind::Other, format!("the cell knows no job {name:?}"))),
    }
}
