//! A lean HTTP client for one session. It shares the cores with what it measures, and the peers need no client at all.

use http_body_util::{BodyExt, Full};
use hyper::{Request, body::Bytes, client::conn::http1};
use hyper_util::rt::TokioIo;
use serde::Deserialize;
use tokio::net::TcpStream;
use tollgate_testkit::{Session, TestApp, Value, json, unique};

pub struct Wire {
    sender: http1::SendRequest<Full<Bytes>>,
    path: String,
    authorization: String,
}

#[derive(Deserialize)]
struct Answer {
    result: Ended,
}

#[derive(Deserialize)]
struct Ended {
    exit_code: i32,
}

/// Opens a connection to a port on loopback.
pub async fn connect(port: u16) -> anyhow::Result<http1::SendRequest<Full<Bytes>>> {
    let socket = TcpStream::connect(("127.0.0.1", port)).await?;
    socket.set_nodelay(true)?;
    let (sender, connection) = http1::handshake(TokioIo::new(socket)).await?;
    tokio::spawn(connection);
    Ok(sender)
}

impl Wire {
    pub async fn to(app: &TestApp, session: &Session) -> anyhow::Result<Self> {
        let sender = connect(app.port()).await?;
        Ok(Self { sender, path: session.path("/calls"), authorization: format!("Bearer {}", session.agent.token()) })
    }

    /// Runs a program through the `shell` tool, and checks that it succeeds.
    pub async fn run(&mut self, program: &str) {
        self.tool("shell", &json!({"command": [program]})).await;
    }

    /// Calls a tool that runs a command, and checks that it succeeds.
    pub async fn tool(&mut self, name: &str, arguments: &Value) {
        let arguments = arguments.to_string();
        let body = json!({"type": "function_call", "call_id": unique("call"), "name": name, "arguments": arguments})
            .to_string();
        assert_eq!(self.post(body).await.expect("a finished command").result.exit_code, 0);
    }

    async fn post(&mut self, body: String) -> anyhow::Result<Answer> {
        let request =
            Request::post(&self.path).header("host", "localhost").header("authorization", &self.authorization);
        self.sender.ready().await?;
        let response = self.sender.send_request(request.body(body.into())?).await?;
        Ok(serde_json::from_slice(&response.collect().await?.to_bytes())?)
    }
}
