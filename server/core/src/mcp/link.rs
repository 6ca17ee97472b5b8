//! One live connection to an MCP server, over stdio or Streamable HTTP.

use std::borrow::Cow;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream;
use parking_lot::Mutex;
use regex::bytes::Regex;
use rmcp::model::{ClientCapabilities, ClientConfig, Implementation, ProtocolVersion, SubscriptionFilter};
use rmcp::service::{
    ClientInitializeError, ClientLifecycleMode, ClientServiceExt, NotificationContext, RunningService,
};
use rmcp::transport::streamable_http_client::{StreamableHttpClientTransportConfig, StreamableHttpError};
use rmcp::transport::{DynamicTransportError, IntoTransport, StreamableHttpClientTransport};
use rmcp::{ClientHandler, Peer, RoleClient, ServiceError};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::io::StreamReader;
use tollgate_sandbox::{Outcome, Stream};
use tollgate_tools::well_formed;
use url::Url;

use super::McpServer;
use crate::worker::ServerProcess;

const MAX_REDIRECTS: usize = 5;
const LOG_BYTES: usize = 16 * 1024;
/// The longest message that is read whole. A longer one is passed on in pieces.
const MAX_MESSAGE_BYTES: u64 = 64 << 20;
/// How long a server that has closed its output gets to exit, and its last words to arrive.
const EXIT_GRACE: Duration = Duration::from_secs(2);
const RESUBSCRIBE_PAUSE: Duration = Duration::from_secs(5);

/// The end of what a server wrote to its standard error.
#[derive(Default)]
pub(super) struct Log(Mutex<Vec<u8>>);

impl Log {
    async fn follow(&self, stderr: &mut Stream) {
        let mut chunk = vec![0; LOG_BYTES];
        while let Ok(length @ 1..) = stderr.read(&mut chunk).await {
            self.push(&chunk[..length]);
        }
    }

    fn push(&self, bytes: &[u8]) {
        let mut kept = self.0.lock();
        kept.extend_from_slice(bytes);
        let excess = kept.len().saturating_sub(LOG_BYTES);
        kept.drain(..excess);
    }

    pub fn tail(&self, bytes: usize) -> String {
        let kept = self.0.lock();
        String::from_utf8_lossy(&kept[kept.len().saturating_sub(bytes)..]).into_owned()
    }
}

/// Whether a server has announced a change of its tools that has not been read yet.
#[derive(Clone, Default)]
pub(super) struct ListState(watch::Sender<Counts>);

#[derive(Default)]
struct Counts {
    announced: u64,
    read: u64,
}

impl ListState {
    pub fn announce(&self) {
        self.0.send_modify(|counts| counts.announced += 1);
    }

    /// Runs `read`, which covers every change announced before it began.
    pub async fn reading<T>(&self, read: impl Future<Output = T>) -> T {
        let announced = self.0.borrow().announced;
        let result = read.await;
        self.0.send_modify(|counts| counts.read = announced);
        result
    }

    pub async fn is_stale(&self) {
        let _ = self.0.subscribe().wait_for(|counts| counts.read < counts.announced).await;
    }

    pub async fn is_current(&self) {
        let announced = self.0.borrow().announced;
        let _ = self.0.subscribe().wait_for(|counts| counts.read >= announced).await;
    }
}

/// Offers a server nothing: no sampling, no roots, and no questions to the user.
pub(super) struct Client {
    list: ListState,
}

impl ClientHandler for Client {
    fn get_info(&self) -> ClientConfig {
        ClientConfig::new(ClientCapabilities::default(), Implementation::new("tollgate", env!("CARGO_PKG_VERSION")))
            .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE)
    }

    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.list.announce();
    }
}

/// Why a connection is over, in words that follow the server's name.
struct Ending {
    why: String,
    /// Whether the server answered the handshake with an error.
    refused: bool,
}

impl From<String> for Ending {
    fn from(why: String) -> Self {
        Self { why, refused: false }
    }
}

/// Connects, and serves until the connection ends. Returns what ended it.
pub(super) async fn run(server: &McpServer) -> String {
    let newest = || vec![ProtocolVersion::LATEST];
    let outcome = match &server.config().url {
        Some(url) => {
            let legacy_version = Some(ProtocolVersion::LATEST_WITH_INITIALIZE);
            over_http(server, url, ClientLifecycleMode::Auto { preferred_versions: newest(), legacy_version }).await
        }
        // Some stdio servers exit, or fall silent, at any first message but `initialize`.
        None => match over_stdio(server, ClientLifecycleMode::Initialize).await {
            Ok(Ending { refused: true, why }) => {
                let second = over_stdio(server, ClientLifecycleMode::Discover { preferred_versions: newest() }).await;
                second.map(|second| if second.refused { why.into() } else { second })
            }
            first => first,
        },
    };
    server.without_url(outcome.map_or_else(|error| format!("could not be started: {error}"), |ending| ending.why))
}

async fn over_http(server: &McpServer, url: &Url, lifecycle: ClientLifecycleMode) -> Result<Ending, String> {
    // Any other redirect would turn the POST into a GET, or carry the configured headers to another host.
    let origin = url.origin();
    let builder = reqwest::Client::builder().redirect(reqwest::redirect::Policy::custom(move |attempt| {
        let repeats_request = matches!(attempt.status().as_u16(), 307 | 308);
        if repeats_request && attempt.url().origin() == origin && attempt.previous().len() <= MAX_REDIRECTS {
            attempt.follow()
        } else {
            attempt.stop()
        }
    }));
    let client = builder.default_headers(server.config().http_headers()?).build().map_err(|error| error.to_string())?;
    let settings = StreamableHttpClientTransportConfig::with_uri(url.as_str());
    Ok(converse(StreamableHttpClientTransport::with_client(client, settings), lifecycle, server).await)
}

async fn over_stdio(server: &McpServer, lifecycle: ClientLifecycleMode) -> Result<Ending, String> {
    let (log, workspace) = (&server.log, server.workspace.upgrade().ok_or("its session has ended")?);
    let started = workspace.start_server(&server.name, &server.config(), server.tag).await;
    let ServerProcess { mut child, cell, view: _view } = started.map_err(|error| error.to_string())?;
    let (Some(stdin), Some(stdout), Some(mut stderr)) = (child.stdin.take(), child.stdout.take(), child.stderr.take())
    else {
        return Err("it has no pipes".to_owned());
    };
    let logging = async {
        log.follow(&mut stderr).await;
        std::future::pending().await
    };
    let Ending { why, refused } = tokio::select! {
        ending = converse((messages(stdout, log.clone()), stdin), lifecycle, server) => ending,
        // A child of the server can hold the pipes open after it has gone.
        _ = child.wait() => "ended".to_owned().into(),
        never = logging => never,
    };
    let exit = timeout(EXIT_GRACE, child.wait()).await;
    cell.close().await;
    let _ = timeout(EXIT_GRACE, log.follow(&mut stderr)).await;
    let why = match exit.ok().and_then(Result::ok).map(|exit| exit.outcome) {
        // Losing its input is what made it exit.
        Some(Outcome::Exited(0)) if why != "ended" => format!("{why}, and exited with status 0"),
        Some(Outcome::Exited(status)) => format!("exited with status {status}"),
        Some(Outcome::Signalled(signal)) => format!("was killed by signal {signal}"),
        Some(Outcome::OutOfMemory) => "ran out of memory".to_owned(),
        Some(Outcome::NotStarted { reason, .. }) => return Err(reason),
        None => why,
    };
    Ok(Ending { why, refused })
}

/// What went wrong underneath, without the transport's type names.
pub(super) fn cause(error: &DynamicTransportError) -> String {
    match error.error.downcast_ref::<StreamableHttpError<reqwest::Error>>() {
        Some(StreamableHttpError::Client(error)) => {
            anyhow::Chain::new(error).next_back().map_or_else(String::new, ToString::to_string)
        }
        _ => error.error.to_string(),
    }
}

/// A server's messages, repaired where they can be. The transport drops the others in silence, so they are logged.
fn messages(stdout: Stream, log: Arc<Log>) -> impl AsyncRead + Send + Unpin {
    let lines = stream::try_unfold((BufReader::new(stdout), log), async |(mut stdout, log)| {
        let mut line = Vec::new();
        (&mut stdout).take(MAX_MESSAGE_BYTES).read_until(b'\n', &mut line).await?;
        if let Cow::Owned(repaired) = well_formed(&line) {
            line = repaired;
        }
        if let Err(error) = serde_json::from_slice::<Value>(&line)
            && !line.trim_ascii().is_empty()
        {
            log.push(format!("[Tollgate: a line of standard output is not JSON: {error}]\n").as_bytes());
            if let Some(message) = salvage(&line, &error) {
                line = format!("{message}\n").into();
            }
        }
        Ok::<_, std::io::Error>((!line.is_empty()).then(|| (Bytes::from(line), (stdout, log))))
    });
    StreamReader::new(Box::pin(lines))
}

/// What to pass on for a line that is not JSON: the message that follows stray output on it, or else an error for the
/// request that it was meant to answer, which would otherwise wait out its time.
fn salvage(line: &[u8], error: &serde_json::Error) -> Option<Value> {
    static ID: LazyLock<Regex> = LazyLock::new(|| {
        // The id comes before the result, or is the last field.
        let pattern = r#"(?-u)\{\s*(?:"jsonrpc"\s*:\s*"2\.0"\s*,\s*)?"id"\s*:\s*(\d+)\s*,\s*"(?:result|error|jsonrpc)"|"id"\s*:\s*(\d+)\s*\}\s*$"#;
        Regex::new(pattern).expect("a valid pattern")
    });
    let message = &line[line.iter().position(|byte| *byte == b'{')?..];
    if let Ok(whole) = serde_json::from_slice::<Value>(message) {
        return Some(whole);
    }
    if !String::from_utf8_lossy(message).contains("\"jsonrpc\"") {
        return None;
    }
    let found = ID.captures(message)?;
    let id: u64 = str::from_utf8(found.get(1).or(found.get(2))?.as_bytes()).ok()?.parse().ok()?;
    let error = json!({"code": -32700, "message": format!("its answer is not JSON: {error}")});
    Some(json!({"jsonrpc": "2.0", "id": id, "error": error}))
}

async fn converse<E, A>(
    transport: impl IntoTransport<RoleClient, E, A>,
    lifecycle: ClientLifecycleMode,
    server: &McpServer,
) -> Ending
where
    E: std::error::Error + Send + Sync + 'static,
{
    let client = Client { list: server.list.clone() };
    let service: RunningService<_, _> = match client.serve_with_lifecycle(transport, lifecycle).await {
        Ok(service) => service,
        Err(error) => {
            let refused = matches!(error, ClientInitializeError::JsonRpcError(_));
            let why = match &error {
                ClientInitializeError::TransportError { error, .. } => cause(error),
                _ => error.to_string(),
            };
            return Ending { why: format!("failed its handshake: {why}"), refused };
        }
    };
    let peer = service.peer().clone();
    let listening = async {
        listen(&peer, &server.list).await;
        std::future::pending().await
    };
    tokio::select! {
        _ = service.waiting() => "closed the connection".to_owned().into(),
        why = server.serve(peer.clone()) => why.into(),
        never = listening => never,
    }
}

/// A server with no `initialize` handshake reports changes only to a client that subscribes.
async fn listen(peer: &Peer<RoleClient>, list: &ListState) {
    let must_subscribe = peer.peer_info().is_some_and(|info| {
        !info.protocol_version.has_initialize()
            && info.capabilities.tools.as_ref().is_some_and(|tools| tools.list_changed == Some(true))
    });
    if !must_subscribe {
        return;
    }
    loop {
        match peer.listen(SubscriptionFilter::builder().tools_list_changed().build()).await {
            Ok(mut subscription) => {
                // The list may have changed while there was no subscription.
                list.announce();
                while let Ok(Some(_)) = subscription.next().await {
                    list.announce();
                }
            }
            Err(ServiceError::McpError(_)) => return,
            Err(_) => {}
        }
        tokio::time::sleep(RESUBSCRIBE_PAUSE).await;
    }
}
