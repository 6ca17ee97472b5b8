//! Links to what a session serves, and `tollgate forward`. What a browser makes of a preview is in `tests/console`.

use std::process::Stdio;

use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader},
    net::{TcpStream, UnixStream},
};
use tollgate_testkit::*;

use crate::assert_has;

const PORT: u16 = 3000;

async fn serving(app: &TestApp) -> Session {
    let session = app.unasked_session().await;
    session.write("app.cjs", include_str!("app.cjs")).await;
    session.serve("node app.cjs", PORT).await;
    session
}

/// A link, followed to one node's listener.
struct Preview {
    host: String,
    port: u16,
}

impl Preview {
    fn new(app: &TestApp, url: &str) -> Self {
        Self { host: url.split('/').nth(2).unwrap().into(), port: app.preview_port() }
    }

    fn request(&self, method: Method, path: &str) -> reqwest::RequestBuilder {
        Client::new(&format!("http://127.0.0.1:{}", self.port), "").request(method, path).header("host", &self.host)
    }

    async fn get(&self, path: &str) -> Reply {
        Reply::of(self.request(Method::GET, path)).await
    }

    async fn upgraded(&self) -> TcpStream {
        upgrade(TcpStream::connect(("127.0.0.1", self.port)).await.unwrap(), &self.host).await
    }
}

/// Sends `text`, and reads until what has come ends with `end`.
async fn exchange(socket: &mut (impl AsyncRead + AsyncWrite + Unpin), text: &str, end: &str) -> String {
    socket.write_all(text.as_bytes()).await.unwrap();
    let mut read = String::new();
    while !read.ends_with(end) {
        read.push(bounded(end, socket.read_u8()).await.unwrap_or_else(|error| panic!("{error} after {read}")).into());
    }
    read
}

/// Switches a connection to the app's echo, and tries that.
async fn upgrade<S: AsyncRead + AsyncWrite + Unpin>(mut socket: S, host: &str) -> S {
    let request = format!("GET / HTTP/1.1\r\nhost: {host}\r\nconnection: upgrade\r\nupgrade: websocket\r\n\r\n");
    assert_has(exchange(&mut socket, &request, "\r\n\r\n").await, " 101 ");
    assert_eq!(exchange(&mut socket, "ping", "ping").await, "ping");
    socket
}

async fn assert_closes(mut socket: TcpStream) {
    assert_eq!(bounded("the connection to end", socket.read(&mut [0])).await.unwrap_or_default(), 0);
}

#[tokio::test]
async fn requests_streams_and_upgrades_pass_through_any_node() {
    let [front, worker] = TestApp::cluster(["api", "worker"], "").await;
    let session = serving(&front).await;
    let listed = session.agent.list(&session.path("/ports")).await;
    assert_eq!((&listed[0]["address"], &listed[0]["command"]), (&json!("127.0.0.1"), &json!(["node", "app.cjs"])));
    let url = session.preview(PORT).await;
    assert_eq!(session.preview(PORT).await, url);

    let mut sockets = Vec::new();
    for preview in [&front, &worker].map(|node| Preview::new(node, &url)) {
        let post = preview.request(Method::POST, "/a%2Fb?c=d").header("origin", url.trim_end_matches('/'));
        let seen =
            Reply::of(post.header("cookie", "tollgate_session=x; app=1").body(vec![0; 3 << 20])).await.expect(200);
        let expected = json!(["/a%2Fb?c=d", 3 << 20, "localhost:3000", "http://localhost:3000", "app=1"]);
        assert_eq!(json!(["url", "bytes", "host", "origin", "cookie"].map(|name| &seen[name])), expected);
        assert_eq!(preview.get("/v1/sessions").await.expect(200)["url"], "/v1/sessions");
        let moved = preview.get("/moved").await.headers;
        assert_has(moved["location"].to_str().unwrap(), &format!(".localhost:{}/there", preview.port));
        assert_eq!(moved["set-cookie"], "a=1; Path=/");

        let mut stream = preview.request(Method::GET, "/stream").send().await.unwrap();
        assert_eq!(bounded("the first part", stream.chunk()).await.unwrap().unwrap(), "first");
        preview.get("/finish").await.expect(200);
        assert_eq!(stream.text().await.unwrap(), "second");
        sockets.push(preview.upgraded().await);
    }
    let opened = session.events().await.until("port.opened").await.data;
    assert_eq!((&opened["data"]["port"], &opened["data"]["kind"]), (&json!(PORT), &json!("preview")));

    session.delete().await;
    for socket in sockets {
        assert_closes(socket).await;
    }
    Preview::new(&front, &url).get("/").await.expect(404);
}

#[tokio::test]
async fn a_preview_works_behind_nginx_with_a_wildcard_name() {
    let app = TestApp::builder().config("[previews]\nurl = \"https://*.preview.example.com\"").start().await;
    let (session, folder) = (serving(&app).await, host_dir());
    let (socket, temporary) = (folder.join("socket"), ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]);
    let config = format!(
        "daemon off; master_process off; pid pid; events {{}} http {{ access_log off; {}
           server {{ listen unix:{}; server_name *.preview.example.com; location / {{
             proxy_pass http://127.0.0.1:{}; proxy_http_version 1.1; proxy_set_header Host $host;
             proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection $http_connection;
             proxy_set_header X-Forwarded-Host $host; }} }} }}",
        temporary.map(|name| format!("{name}_temp_path .;")).concat(),
        socket.display(),
        app.preview_port(),
    );
    std::fs::write(folder.join("nginx.conf"), config).unwrap();
    let mut nginx = tokio::process::Command::new("/usr/sbin/nginx");
    let _nginx =
        nginx.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(&folder).kill_on_drop(true).spawn().unwrap();
    let connect = async || eventually("nginx", async || UnixStream::connect(&socket).await.ok()).await;

    let url = session.preview(PORT).await;
    let host = Preview::new(&app, &url).host;
    assert!(url.starts_with("https://") && url.ends_with(".preview.example.com/"), "{url}");
    let get = |path| format!("GET {path} HTTP/1.1\r\nhost: {host}\r\n\r\n");
    assert_has(exchange(&mut connect().await, &get("/moved"), "\r\n\r\n").await, &format!("{url}there"));
    assert!(!exchange(&mut connect().await, &get("/"), "}").await.contains("example.com"));
    assert_has(exchange(&mut connect().await, &get("/stream"), "first").await, " 200 ");
    upgrade(connect().await, &host).await;
}

#[tokio::test]
async fn only_those_who_may_open_a_port_do_and_their_links_end_with_their_rights() {
    let app = TestApp::start().await;
    let session = serving(&app).await;
    let open = async |client: &Client, port: Value| client.post(&session.path("/ports"), json!({"port": port})).await;
    open(&app.observer().await, json!(PORT)).await.expect(403);
    open(&app.agent().await, json!(PORT)).await.expect(404);
    for wrong in [json!(0), json!(65536), json!("3000")] {
        open(&session.agent, wrong).await.expect(400);
    }
    let closed = Preview::new(&app, &session.preview(app.port()).await).get("/healthz").await;
    assert_has(closed.text(), "nothing listens on port");
    closed.expect(502);

    let token = app.admin().post("/v1/tokens", json!({"name": "looker", "role": "reviewer"})).await.expect(201);
    let link = open(&Client::new(&app.url(), token["token"].as_str().unwrap()), json!(PORT)).await.expect(201);
    let preview = Preview::new(&app, link["url"].as_str().unwrap());
    Reply::of(preview.request(Method::POST, "/").header("origin", "http://example.com")).await.expect(403);
    Preview { host: format!("{}.localhost", "0".repeat(32)), ..preview }.get("/").await.expect(404);
    assert!(!app.dump().await.contains(&preview.host[..32]));

    let socket = preview.upgraded().await;
    app.admin().delete(&format!("/v1/tokens/{}", token["id"].as_str().unwrap())).await;
    assert_closes(socket).await;
    preview.get("/").await.expect(404);
    Preview::new(&app, &session.preview(PORT).await).get("/").await.expect(200);
}

#[tokio::test]
async fn a_link_expires_and_is_not_given_again() {
    let app = TestApp::builder().config("[previews]\nlink_seconds = 1").start().await;
    let session = serving(&app).await;
    let url = session.preview(PORT).await;
    wait_until("the link to expire", async || Preview::new(&app, &url).get("/").await.status == 404).await;
    assert_ne!(session.preview(PORT).await, url);
}

/// Greets, and then answers with the size of what it got, once that has ended.
const COUNTER: &str = "import socket
server = socket.create_server(('127.0.0.1', 5432))
while True:
    with server.accept()[0] as client:
        client.sendall(b'hello ')
        client.sendall(b'%d' % len(client.makefile('rb').read()))
";

#[tokio::test]
async fn forward_carries_plain_connections_through_any_node() {
    let [front, worker] = TestApp::cluster(["api", "worker"], "").await;
    let session = front.unasked_session().await;
    session.write("counter.py", COUNTER).await;
    session.serve("python3 counter.py", 5432).await;
    assert_eq!(run(front.command().args(["ports", &session.id])).await, "5432\t127.0.0.1\tpython3 counter.py\n");
    assert_has(run(front.command().args(["preview", &session.id, "5432"])).await, ".localhost:");

    for node in [&front, &worker] {
        let mut command = node.command();
        command.args(["forward", &session.id, "5432", "--listen", "127.0.0.1:0"]).stdout(Stdio::piped());
        let mut forward = command.spawn().unwrap();
        let line = BufReader::new(forward.stdout.take().unwrap()).lines().next_line().await.unwrap().unwrap();
        let mut socket = TcpStream::connect(line.split(' ').nth(1).unwrap()).await.unwrap();
        exchange(&mut socket, "", "hello ").await;
        socket.write_all(&vec![7; 5_000_000]).await.unwrap();
        socket.shutdown().await.unwrap();
        let mut counted = String::new();
        bounded("the count", socket.read_to_string(&mut counted)).await.unwrap();
        assert_eq!(counted, "5000000");
    }
    let log = front.export("type=port").await;
    assert_eq!(log.matches("\"forward\"").count(), 2, "{log}");
}

#[tokio::test]
async fn an_app_may_listen_on_port_80() {
    for builder in [TestApp::builder(), TestApp::builder().ordinary_user()] {
        let app = builder.start().await;
        let session = app.unasked_session().await;
        session.write("page", "served").await;
        session.serve("python3 -m http.server 80", 80).await;
        assert_eq!(Preview::new(&app, &session.preview(80).await).get("/page").await.text(), "served");
    }
}
