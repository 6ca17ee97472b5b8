//! A loopback HTTP server that remembers what it was asked.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::extract::Request;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::middleware::{self, Next};
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

#[derive(Clone, Debug)]
pub struct Recorded {
    pub method: String,
    pub uri: String,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

pub struct Mock {
    port: u16,
    requests: Arc<Mutex<Vec<Recorded>>>,
    task: JoinHandle<()>,
}

impl Mock {
    pub async fn start(router: Router) -> Self {
        let requests = Arc::new(Mutex::new(Vec::new()));
        let log = Arc::clone(&requests);
        let router = router.layer(middleware::from_fn(move |request: Request, next: Next| {
            let log = Arc::clone(&log);
            async move {
                let (head, body) = request.into_parts();
                let body = axum::body::to_bytes(body, usize::MAX).await.unwrap_or_default();
                log.lock().expect("no holder panics").push(Recorded {
                    method: head.method.to_string(),
                    uri: head.uri.to_string(),
                    headers: head.headers.clone(),
                    body: body.to_vec(),
                });
                next.run(Request::from_parts(head, body.into())).await
            }
        }));
        let listener = TcpListener::bind("127.0.0.1:0").await.expect("a loopback port");
        let port = listener.local_addr().expect("a bound socket").port();
        let task = tokio::spawn(async { axum::serve(listener, router).await.expect("the mock serves") });
        Self { port, requests, task }
    }

    /// Answers every request with the same text.
    pub async fn text(body: &'static str) -> Self {
        Self::start(Router::new().fallback(move || async move { body })).await
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    pub fn requests(&self) -> Vec<Recorded> {
        self.requests.lock().expect("no holder panics").clone()
    }
}

impl Drop for Mock {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Serves a folder, with `index.html` for a path that ends in a slash.
pub async fn files(root: PathBuf) -> Mock {
    Mock::start(Router::new().fallback(async move |uri: Uri| {
        let index = uri.path().ends_with('/');
        let path = percent_encoding::percent_decode_str(&uri.path()[1..]).decode_utf8_lossy();
        let file = root.join(format!("{path}{}", if index { "index.html" } else { "" }));
        let kind = if index { "text/html" } else { "application/octet-stream" };
        std::fs::read(file).map(|bytes| ([("content-type", kind)], bytes)).map_err(|_| StatusCode::NOT_FOUND)
    }))
    .await
}

/// A script that makes the files of a Python package index, which has `greeting`.
pub const PYTHON_INDEX: &str = r#"
mkdir -p simple/greeting greeting-1.0.dist-info; cd greeting-1.0.dist-info
printf 'Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n' >METADATA
printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' >WHEEL
touch RECORD; cd ..; echo 'print("hello")' >greeting.py
/usr/bin/python3 -m zipfile -c greeting-1.0-py3-none-any.whl greeting.py greeting-1.0.dist-info
echo '<a href="/greeting-1.0-py3-none-any.whl">greeting</a>' >simple/greeting/index.html
"#;
