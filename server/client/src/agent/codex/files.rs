//! The executor's `fs/` methods. Each change is a call, and a write is shown as a diff.

use std::path::Path;

use anyhow::{Context, bail};
use base64::{Engine, prelude::BASE64_STANDARD};
use futures_util::future::join_all;
use reqwest::Method;
use serde_json::{Value, json};

use super::executor::{Executor, UnknownMethod, rpc_error};
use crate::remote_client::{is_not_found, text};

impl Executor {
    pub(super) async fn file_request(&self, method: &str, params: &Value) -> anyhow::Result<Value> {
        let path = || self.path_of(&params["path"]);
        let is_recursive = params["recursive"] != false;
        match method {
            "fs/getMetadata" => self.metadata(&params["path"]).await,
            "fs/getMetadataBatch" => {
                let found = join_all(list(&params["paths"]).map(|url| self.metadata(url))).await;
                let result = |found| match found {
                    Ok(metadata) => json!({"Ok": metadata}),
                    Err(error) => json!({"Err": rpc_error(&error)}),
                };
                Ok(json!({"results": found.into_iter().map(result).collect::<Vec<Value>>()}))
            }
            "fs/canonicalize" => Ok(json!({"path": self.url_of(text(&self.stat(&path()?, 0).await?["real_path"]))})),
            "fs/readFile" => Ok(json!({"dataBase64": BASE64_STANDARD.encode(self.bridge.read(&path()?).await?)})),
            "fs/readDirectory" => {
                let entry = |entry: &Value| {
                    let name = Path::new(text(&entry["path"])).file_name().unwrap_or_default().to_string_lossy();
                    json!({"fileName": name, "isDirectory": entry["kind"] == "folder", "isFile": entry["kind"] == "file"})
                };
                Ok(json!({"entries": list(&self.stat(&path()?, 1).await?["entries"]).map(entry).collect::<Vec<_>>()}))
            }
            "fs/walk" => self.walk(&path()?, &params["options"]).await,
            "fs/writeFile" => {
                let content = String::from_utf8(BASE64_STANDARD.decode(text(&params["dataBase64"]))?);
                let content = content.context("only text can be written this way; use a command")?;
                self.change(&path()?, "write", json!({"file_path": path()?, "content": content})).await
            }
            "fs/remove" => self.remove(&path()?, is_recursive, params["force"] != false).await,
            "fs/createDirectory" => self.command(&["mkdir", if is_recursive { "-p" } else { "--" }, &path()?]).await,
            "fs/copy" => {
                let (from, to) = (self.path_of(&params["sourcePath"])?, self.path_of(&params["destinationPath"])?);
                self.command(&["cp", if is_recursive { "-RT" } else { "-T" }, &from, &to]).await
            }
            _ => Err(UnknownMethod(method.to_owned()).into()),
        }
    }

    async fn stat(&self, path: &str, depth: u64) -> anyhow::Result<Value> {
        let (remote, session) = (&self.bridge.remote, self.bridge.session().id);
        let request = remote.request(Method::GET, &format!("sessions/{session}/sandbox/stat?depth={}", depth.min(255)));
        remote.send(request.query(&[("path", path)])).await
    }

    async fn metadata(&self, url: &Value) -> anyhow::Result<Value> {
        let found = self.stat(&self.path_of(url)?, 0).await?;
        Ok(json!({
            "isDirectory": found["kind"] == "folder",
            "isFile": found["kind"] == "file",
            "isSymlink": found["is_symlink"],
            "size": found["size"],
            "createdAtMs": 0,
            "modifiedAtMs": found["modified_ms"],
        }))
    }

    async fn walk(&self, root: &str, options: &Value) -> anyhow::Result<Value> {
        // For Codex, a depth of 0 still lists the root.
        let found = self.stat(root, options["maxDepth"].as_u64().unwrap_or(0).saturating_add(1)).await?;
        let is_pruned = |entry: &Value| {
            let mut folders = text(&entry["path"]).get(root.len()..).unwrap_or_default().rsplit('/').skip(1);
            options["pruneHiddenDirectories"] == true && folders.any(|name| name.starts_with('.'))
        };
        let entries =
            list(&found["entries"]).filter(|entry| entry["kind"] != "other" && !is_pruned(entry)).map(|entry| {
                let kind = if entry["kind"] == "folder" { "directory" } else { "file" };
                json!({"path": self.url_of(text(&entry["path"])), "kind": kind})
            });
        Ok(json!({"entries": entries.collect::<Vec<_>>(), "errors": [], "truncated": found["truncated"]}))
    }

    async fn remove(&self, path: &str, is_recursive: bool, may_be_missing: bool) -> anyhow::Result<Value> {
        let found = match self.stat(path, 0).await {
            Err(error) if may_be_missing && is_not_found(&error) => return Ok(json!({})),
            found => found?,
        };
        let is_folder = found["kind"] == "folder" && found["is_symlink"] == false;
        let fits_a_patch = !path.contains(['\n', '\r']) && path.trim() == path;
        if is_folder || !fits_a_patch {
            return self.command(&["rm", if is_recursive { "-r" } else { "-d" }, path]).await;
        }
        let patch = format!("*** Begin Patch\n*** Delete File: {path}\n*** End Patch");
        self.change(path, "apply_patch", json!({"input": patch})).await
    }

    async fn command(&self, words: &[&str]) -> anyhow::Result<Value> {
        self.change(words.last().unwrap_or(&""), "shell", json!({"command": words})).await
    }

    async fn change(&self, path: &str, tool: &str, arguments: Value) -> anyhow::Result<Value> {
        let why = match self.call(self.bridge.session().id, tool, arguments, &self.bridge.ending).await {
            Ok(answer) if answer.success && answer.exit_code.unwrap_or(0) == 0 => return Ok(json!({})),
            Ok(answer) => answer.output,
            Err(error) => format!("{error:#}"),
        };
        self.unheard.lock().push(format!("[Your earlier change to {path} was not made: {}]\n", why.trim_end()));
        bail!(why)
    }
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}
