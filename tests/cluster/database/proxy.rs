//! The address at which nodes reach PostgreSQL. It can move to another server, fall silent, or lose a message.

use std::{
    collections::HashMap,
    io::{self, BufReader, Read, Write},
    net::Shutdown,
    os::unix::net::{UnixListener, UnixStream},
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
};

use parking_lot::Mutex;
use tollgate_testkit::*;

/// Where a connection is cut.
#[derive(Debug, Clone)]
pub struct Cut {
    pub statement: String,
    /// How many runs of that statement pass first.
    pub after: usize,
    /// Whether PostgreSQL gets the statement, so that only its reply is lost.
    pub arrives: bool,
}

#[derive(Default)]
struct State {
    upstream: PathBuf,
    /// Set for all the connections that are open, when their server vanishes.
    is_silent: Arc<AtomicBool>,
    statements: Vec<String>,
    cut: Option<Cut>,
}

pub struct Proxy {
    folder: PathBuf,
    state: Arc<Mutex<State>>,
}

impl Proxy {
    /// Returns it with the URL by which `database`, of `postgres`, is reached through it.
    pub fn start(postgres: &Postgres, database: &str) -> (Self, String) {
        let proxy = Self { folder: host_dir(), state: Arc::default() };
        proxy.move_to(postgres);
        let (listener, state) = (UnixListener::bind(proxy.folder.join(Postgres::SOCKET)).unwrap(), proxy.state.clone());
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let state = state.clone();
                thread::spawn(move || relay(&client, &state));
            }
        });
        let url = postgres.url_through(database, &proxy.folder) + "&sslmode=disable";
        (proxy, url)
    }

    /// Leads new connections to another server.
    pub fn move_to(&self, postgres: &Postgres) {
        self.state.lock().upstream = postgres.folder().join(Postgres::SOCKET);
    }

    /// Passes nothing more on the connections that are open, not even their end.
    pub fn silence(&self) {
        std::mem::take(&mut self.state.lock().is_silent).store(true, Ordering::SeqCst);
    }

    /// The statements that were sent since this was last asked.
    pub fn take_statements(&self) -> Vec<String> {
        std::mem::take(&mut self.state.lock().statements)
    }

    /// Plans a cut, or none. Returns the one that was planned, if it has not been made.
    pub fn plan(&self, cut: Option<Cut>) -> Option<Cut> {
        std::mem::replace(&mut self.state.lock().cut, cut)
    }
}

impl State {
    /// Notes a statement, and returns the cut if it is due.
    fn note(&mut self, statement: &str) -> Option<Cut> {
        // What follows `begin` differs each time.
        let statement = if statement.starts_with("begin;") { "begin" } else { statement };
        self.statements.push(statement.to_owned());
        let cut = self.cut.as_mut().filter(|cut| cut.statement == statement)?;
        if cut.after > 0 {
            cut.after -= 1;
            return None;
        }
        self.cut.take()
    }
}

fn relay(client: &UnixStream, state: &Mutex<State>) -> io::Result<()> {
    let (upstream, is_silent) = {
        let state = state.lock();
        (state.upstream.clone(), state.is_silent.clone())
    };
    let (server, is_cut) = (UnixStream::connect(upstream)?, AtomicBool::new(false));
    thread::scope(|scope| {
        scope.spawn(|| {
            let mut buffer = [0; 16 << 10];
            while let Ok(length @ 1..) = (&server).read(&mut buffer) {
                if !is_cut.load(Ordering::SeqCst) && !is_silent.load(Ordering::SeqCst) {
                    let _ = (&*client).write_all(&buffer[..length]);
                }
            }
            if !is_silent.load(Ordering::SeqCst) {
                let _ = client.shutdown(Shutdown::Both);
            }
        });
        let _ = pass_requests(client, &server, state, &is_cut, &is_silent);
        // The server ends what it was sent, and then closes.
        server.shutdown(Shutdown::Write)
    })
}

/// Passes a client's messages on, until it leaves or its connection is cut.
fn pass_requests(
    client: &UnixStream,
    mut server: &UnixStream,
    state: &Mutex<State>,
    is_cut: &AtomicBool,
    is_silent: &AtomicBool,
) -> io::Result<()> {
    let (mut client, mut prepared) = (BufReader::new(client), HashMap::new());
    server.write_all(&read_message(&mut client, 0)?)?;
    loop {
        let message = read_message(&mut client, 1)?;
        if is_silent.load(Ordering::SeqCst) {
            continue;
        }
        let mut texts = message[5..].split(|&byte| byte == 0).map(|text| String::from_utf8_lossy(text).into_owned());
        let (first, second) = (texts.next().unwrap_or_default(), texts.next().unwrap_or_default());
        // Parse names a statement, Bind runs one by its name, and Query runs text.
        let statement = match message[0] {
            b'P' => {
                prepared.insert(first, second);
                None
            }
            b'B' => prepared.get(&second),
            b'Q' => Some(&first),
            _ => None,
        };
        if let Some(cut) = statement.and_then(|statement| state.lock().note(statement)) {
            is_cut.store(true, Ordering::SeqCst);
            if !cut.arrives {
                return Ok(());
            }
        }
        server.write_all(&message)?;
        // A request ends with Sync, or is one Query.
        if is_cut.load(Ordering::SeqCst) && matches!(message[0], b'S' | b'Q') {
            return Ok(());
        }
    }
}

/// Reads a message whose length follows `kind_bytes`. The first of a connection has no kind.
pub fn read_message(from: &mut impl Read, kind_bytes: usize) -> io::Result<Vec<u8>> {
    let mut message = vec![0; kind_bytes + 4];
    from.read_exact(&mut message)?;
    let length = u32::from_be_bytes(message[kind_bytes..].try_into().unwrap()) as usize;
    message.resize(kind_bytes + length, 0);
    from.read_exact(&mut message[kind_bytes + 4..])?;
    Ok(message)
}
