//! The main job, end to end: post a call, approve it, get the sandboxed result.
#![cfg(test)]

mod approvals;
mod calls;
mod commands;
mod commits;
mod documents;
mod files;
mod isolation;
mod openapi;
mod recovery;
mod repeats;
mod requests;
mod startup;
mod tokens;
