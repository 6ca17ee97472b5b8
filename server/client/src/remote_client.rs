//! How the terminal commands talk to a running server, and print what it says.

use std::io::{IsTerminal, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow};
use bytes::Bytes;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Method, RequestBuilder, Response, StatusCode};
use serde_json::{Value, json};
use url::{Host, Url};

/// How often a patient request is repeated: long enough for the calls of a lost worker to have been ended.
const PATIENT_RETRIES: u32 = 420;
/// How often a call that the server has taken is posted again in vain.
const RETRIES: u32 = 30;
const CALL_TIMEOUT: Duration = Duration::from_secs(120);
const RETRY_DELAY: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Connection {
    /// The server
    #[arg(long, global = true, env = "TOLLGATE_URL", default_value = "http://127.0.0.1:7070")]
    url: Url,
    /// An API token [default: the admin token in the data directory]
    #[arg(long, global = true, env = "TOLLGATE_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// Where a server on this machine keeps its admin token
    #[arg(long, global = true, env = "TOLLGATE_DATA_DIR")]
    data_dir: Option<PathBuf>,
}

/// Where a server on this machine keeps its data, unless it is told otherwise.
pub fn default_data_dir() -> PathBuf {
    let set = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    match set("XDG_DATA_HOME").or_else(|| Some(set("HOME")?.join(".local/share"))) {
        Some(base) if !nix::unistd::geteuid().is_root() => base.join("tollgate"),
        _ => "/var/lib/tollgate".into(),
    }
}

impl Connection {
    pub fn open(self) -> anyhow::Result<Remote> {
        let is_local = match self.url.host() {
            Some(Host::Domain(name)) => name == "localhost",
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            None => false,
        };
        let token = match self.token {
            Some(token) => token,
            None if !is_local => {
                anyhow::bail!("{} is on another machine: give --token, or set TOLLGATE_TOKEN", self.url)
            }
            None => {
                let path = self.data_dir.unwrap_or_else(default_data_dir).join("admin-token");
                let hint = "start a server, or give --token or --data-dir";
                std::fs::read_to_string(&path).with_context(|| format!("cannot read {}: {hint}", path.display()))?
            }
        };
        let http = reqwest::Client::builder().connect_timeout(Duration::from_secs(10));
        let http = if is_local { http.no_proxy() } else { http }.build()?;
        Ok(Remote {
            http,
            base: self.url.as_str().trim_end_matches('/').into(),
            token: token.trim().into(),
            retries: 0,
        })
    }
}

#[derive(Clone)]
pub struct Remote {
    http: reqwest::Client,
    base: String,
    token: String,
    /// How often a request is repeated while the server is unreachable or busy.
    retries: u32,
}

/// A failure that posting the same call again may get past.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Transient(String);

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct NotFound(String);

pub fn is_not_found(error: &anyhow::Error) -> bool {
    error.is::<NotFound>()
}

impl Remote {
    /// The server's URL, with no slash at its end.
    pub fn base(&self) -> &str {
        &self.base
    }

    /// The same connection, for requests that are safe to repeat until a lost server is back.
    pub fn patient(&self) -> Self {
        Self { retries: PATIENT_RETRIES, ..self.clone() }
    }

    pub fn with_token(&self, token: &str) -> Self {
        Self { token: token.into(), ..self.clone() }
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}/v1/{path}", self.base)).bearer_auth(&self.token)
    }

    /// Sends a request, and returns the answer's JSON, or null if it has none.
    pub async fn send(&self, request: RequestBuilder) -> anyhow::Result<Value> {
        Ok(serde_json::from_slice(&self.bytes(request).await?).unwrap_or_default())
    }

    pub async fn bytes(&self, request: RequestBuilder) -> anyhow::Result<Bytes> {
        let once =
            |request| async { self.respond(request).await?.bytes().await.map_err(|error| self.unreachable(error)) };
        for _ in 0..self.retries {
            let Some(copy) = request.try_clone() else { break };
            match once(copy).await {
                Err(error) if error.is::<Transient>() => tokio::time::sleep(RETRY_DELAY).await,
                answer => return answer,
            }
        }
        once(request).await
    }

    /// Sends a request once, and gives a successful answer before its body has been read.
    pub async fn respond(&self, request: RequestBuilder) -> anyhow::Result<Response> {
        let response = request.send().await.map_err(|error| self.unreachable(error))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let problem: Value = response.json().await.unwrap_or_default();
        let problem = format!("{} ({status})", visible(problem["detail"].as_str().unwrap_or("the server refused")));
        Err(match status {
            StatusCode::NOT_FOUND => NotFound(problem).into(),
            StatusCode::TOO_MANY_REQUESTS
            | StatusCode::BAD_GATEWAY
            | StatusCode::SERVICE_UNAVAILABLE
            | StatusCode::GATEWAY_TIMEOUT => Transient(problem).into(),
            _ => anyhow!(problem),
        })
    }

    fn unreachable(&self, error: reqwest::Error) -> anyhow::Error {
        anyhow!(error).context(Transient(format!("cannot reach Tollgate at {}", self.base)))
    }

    pub async fn get(&self, path: &str) -> anyhow::Result<Value> {
        self.send(self.request(Method::GET, path)).await
    }

    pub async fn post(&self, path: &str, body: &Value) -> anyhow::Result<Value> {
        self.send(self.request(Method::POST, path).json(body)).await
    }

    pub async fn delete(&self, path: &str) -> anyhow::Result<()> {
        self.send(self.request(Method::DELETE, path)).await.map(drop)
    }

    /// Hands over every item of a list, a page at a time.
    pub async fn each(&self, path: &str, mut visit: impl FnMut(&Value) -> anyhow::Result<()>) -> anyhow::Result<()> {
        let mut page = self.get(path).await?;
        loop {
            page["data"].as_array().context("the server's answer is not a list")?.iter().try_for_each(&mut visit)?;
            let Some(cursor) = page["next"].as_str() else { return Ok(()) };
            page = self.send(self.request(Method::GET, path).query(&[("cursor", cursor)])).await?;
        }
    }

    /// Runs a tool to its end, telling the person at the terminal of each question on the way. Ctrl-C cancels it.
    pub async fn call(&self, session: &str, tool: &str, arguments: Value) -> anyhow::Result<Value> {
        let id = format!("cli-{}", uuid::Uuid::new_v4().simple());
        let item = json!({"type": "function_call", "call_id": id, "name": tool, "arguments": arguments});
        let announce = |approval: &Value| {
            eprintln!("Waiting for a reviewer: {}", visible(text(&approval["reason"])));
            eprintln!("  in the console: {}", visible(text(&approval["url"])));
            eprintln!("  in a terminal:  tollgate approvals approve {}", text(&approval["id"]));
        };
        let path = format!("sessions/{session}/calls?wait=1");
        tokio::select! {
            call = crate::progress::with_progress(self, session, self.follow(&path, &item, announce)) => call,
            _ = tokio::signal::ctrl_c() => {
                self.post(&format!("sessions/{session}/calls/{id}/cancel"), &json!({})).await?;
                Err(anyhow!("cancelled"))
            }
        }
    }

    /// Posts a call to `path` until it has ended. `announce` is given each of its approvals.
    pub async fn follow(&self, path: &str, item: &Value, announce: impl Fn(&Value)) -> anyhow::Result<Value> {
        let (mut remote, mut announced) = (self.clone(), 0);
        loop {
            let call = remote.send(remote.request(Method::POST, path).json(item).timeout(CALL_TIMEOUT)).await?;
            if !call["item"].is_null() {
                return Ok(call);
            }
            // A server that was never reached is more likely absent than restarting, so only now is it waited for.
            remote.retries = self.retries.max(RETRIES);
            while let Some(id) = call["approval_ids"][announced].as_str() {
                announce(&remote.get(&format!("approvals/{id}")).await?);
                announced += 1;
            }
        }
    }
}

/// Asks the person at the terminal. Only a yes counts.
pub fn confirm(question: &str) -> std::io::Result<bool> {
    eprint!("{question} [y/N] ");
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    Ok(matches!(answer.trim(), "y" | "Y" | "yes"))
}

/// A path, narrowed to one team if one is given.
pub fn in_team(path: &str, team: Option<String>) -> String {
    let Some(team) = team else { return path.to_owned() };
    let team = utf8_percent_encode(&team, NON_ALPHANUMERIC);
    format!("{path}{}team={team}", if path.contains('?') { '&' } else { '?' })
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Spells out whatever could move a terminal's cursor, reorder its text or not show at all.
pub fn visible(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\n' | '\t' | '\\' | '\'' | '"' => shown.push(character),
            _ => shown.extend(character.escape_debug()),
        }
    }
    shown
}

/// Prints a line safely. Unlike with `println!`, a closed pipe is an error and not a panic.
pub fn print_line(line: impl AsRef<str>) -> anyhow::Result<()> {
    Ok(writeln!(std::io::stdout(), "{}", visible(line.as_ref()))?)
}

/// Writes a sandbox's bytes: as they are to a pipe or a file, and made visible to a terminal.
pub fn write_output(mut stream: impl Write + IsTerminal, output: impl AsRef<[u8]>) -> std::io::Result<()> {
    if stream.is_terminal() {
        stream.write_all(visible(&String::from_utf8_lossy(output.as_ref())).as_bytes())?;
    } else {
        stream.write_all(output.as_ref())?;
    }
    stream.flush()
}

pub fn json_object(argument: &str) -> Result<Value, serde_json::Error> {
    serde_json::from_str(argument).map(Value::Object)
}
