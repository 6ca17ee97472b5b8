//! `tollgate serve`: starts a node, and stops it in good order.

use std::{
    io::IsTerminal,
    net::SocketAddr,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, bail, ensure};
use sqlx::postgres::PgConnectOptions;
use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    task::JoinHandle,
    time::timeout,
};
use tokio_util::sync::CancellationToken;
use tollgate_core::{
    approvals::Approvals,
    auth::{self, Auth},
    cluster::{Cluster, Drain, Forwarder, moves, retention, upkeep},
    config::LiveConfig,
    handlers::ToolRegistry,
    ops::{Node, PreviewNames, Reloader},
    orchestrator::ToolOrchestrator,
    quota::Quotas,
    webhook,
    worker::{
        Worker,
        network::{LoadedNetwork, Network},
    },
};
use tollgate_http::{
    api::{self, App},
    console, preview,
};
use tollgate_model::config::{Config, previews::WildcardUrl};
use tollgate_sandbox::Sandbox;
use tollgate_store::{Store, nodes::Holder};

use super::{
    data_dir::DataDir,
    default_data_dir,
    first_token::ensure_admin,
    listen::Listener,
    node_keys::NodeKeys,
    postgres::{self, CLUSTER, PrivateCluster},
    telemetry,
};

/// The least time that open requests get once the listeners have closed.
const LAST_ANSWERS: Duration = Duration::from_secs(3);
/// How long a node that is about to exit waits for the database.
const LAST_WORD: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Args {
    /// The address and port to listen on
    #[arg(long, env = "TOLLGATE_LISTEN", default_value = "127.0.0.1:7070")]
    listen: String,
    /// The address and port for previews [default: a free port on the same address]
    #[arg(long, env = "TOLLGATE_PREVIEW_LISTEN", value_name = "ADDRESS")]
    preview_listen: Option<String>,
    /// Holds workspaces, and the private database
    #[arg(long, env = "TOLLGATE_DATA_DIR", value_name = "DIR", default_value_os_t = default_data_dir())]
    data_dir: PathBuf,
    /// A TOML file of settings
    #[arg(long, env = "TOLLGATE_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// A PostgreSQL database; without one, a private cluster runs in the data directory
    #[arg(long, env = "DATABASE_URL", value_name = "URL", hide_env_values = true)]
    database_url: Option<String>,
    #[command(flatten)]
    postgres: postgres::Choice,
    /// Whether this node holds sessions (worker, all), or only passes requests on (api)
    #[arg(long, env = "TOLLGATE_ROLE", default_value = "all")]
    role: Role,
    /// Where other nodes reach this one; the listen address unless given
    #[arg(long, env = "TOLLGATE_ADVERTISE", value_name = "URL")]
    advertise: Option<url::Url>,
}

impl Args {
    fn database_url(&self) -> Option<&str> {
        self.database_url.as_deref().filter(|url| !url.is_empty())
    }
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Role {
    Api,
    Worker,
    All,
}

pub async fn run(args: Args, registry: ToolRegistry) -> anyhow::Result<()> {
    // First, since SIGHUP would otherwise end a node that is still starting.
    let (hangups, read_at) = (signal(SignalKind::hangup())?, Instant::now());
    let config = Config::load(args.config.as_deref())?;
    registry.check_profiles(&config)?;
    let _telemetry = telemetry::start()?;
    let data_dir = DataDir::open(&args.data_dir).await?;
    let database_url = args.database_url();
    ensure!(
        database_url.is_some() || args.role == Role::All,
        "--role api and --role worker share a database: pass --database-url"
    );
    let keys = NodeKeys::load(&data_dir, args.role == Role::All)?;
    let listener = Listener::bind(&args.listen, config.operations.tls.as_ref()).await?;
    let previews = listener.for_previews(args.preview_listen.as_deref(), &config).await?;
    let stop = stop_signal()?;

    // Before Postgres, since under cgroup v2 the server moves while it has no children.
    let sandbox = match args.role {
        Role::Api => None,
        _ => {
            let network = Network::new(LoadedNetwork::load(&config, None)?, keys.sealer()?);
            let sandbox = Sandbox::start(config.sandbox_config(&data_dir.path)).await;
            Some((sandbox.context("cannot start the sandbox")?, network))
        }
    };
    if let Some(notice) = sandbox.as_ref().and_then(|(sandbox, _)| sandbox.report().notice.as_ref()) {
        tracing::warn!("{notice}");
    }
    let (private, database) = match database_url {
        Some(url) => (None, url.parse().context("the database URL is not a PostgreSQL URL")?),
        None => {
            let programs = args.postgres.for_cluster_in(&data_dir.path)?;
            let cluster = PrivateCluster::start(data_dir.path.join(CLUSTER), programs).await?;
            let options = cluster.connect_options();
            (Some(cluster), options)
        }
    };
    let startup =
        Startup { args, config, read_at, hangups, data_dir, keys, listener, previews, sandbox, database, registry };
    let served = startup.serve(stop).await;
    if let Some(cluster) = private {
        cluster.stop().await;
    }
    served
}

/// What is set up before the database is opened.
struct Startup {
    args: Args,
    config: Config,
    read_at: Instant,
    hangups: Signal,
    data_dir: DataDir,
    keys: NodeKeys,
    listener: Listener,
    previews: (Listener, WildcardUrl),
    sandbox: Option<(Sandbox, Network)>,
    database: PgConnectOptions,
    registry: ToolRegistry,
}

impl Startup {
    async fn serve(self, stop: impl Future<Output = ()>) -> anyhow::Result<()> {
        let Self { args, config, read_at, hangups, data_dir, keys, listener, previews, sandbox, database, registry } =
            self;
        let listen_url = format!("{}://{}", listener.scheme, reachable(listener.address));
        let url = args.advertise.as_ref().map_or(&*listen_url, |url| url.as_str().trim_end_matches('/')).to_owned();
        let store =
            Store::open(database, config.cluster.database_connections, &config.public_url_or(&listen_url)).await?;
        let registry = Arc::new(registry);
        let config = LiveConfig::new(config);
        let store = if args.database_url().is_none() { store.private(data_dir.path.join(CLUSTER)) } else { store };
        let node_id = data_dir.node_id()?;
        keys.claim(&store, node_id).await?;
        data_dir.note_database(args.database_url().is_none())?;
        let auth = Arc::new(Auth::new(store.clone(), config.clone(), &keys.current));
        // A link in a log that nobody is reading would stay good.
        let prints_link =
            args.role == Role::All && (store.operator_tokens().await?.is_empty() || std::io::stdout().is_terminal());
        let admin = ensure_admin(&auth, &data_dir, std::env::var("TOLLGATE_ADMIN_TOKEN").ok().as_deref()).await?;
        let approvals = Approvals::start(store.clone(), config.clone());
        tokio::spawn(upkeep::sweep_cluster(approvals.clone()));

        let quotas = Quotas::new(config.clone(), data_dir.path.clone());
        let mut orchestrator = None;
        if let Some((sandbox, network)) = sandbox {
            network.vault.sealer.reseal(&store, node_id).await.context("cannot reseal this worker's secrets")?;
            let holder = Holder { id: node_id, lease: uuid::Uuid::new_v4() };
            let worker =
                Worker::new(approvals.clone(), quotas.clone(), sandbox, network, holder, data_dir.path.clone()).await?;
            store.claim_node(holder, &url, worker.report.get()).await?;
            upkeep::renew(&worker).await?;
            let here = orchestrator.insert(ToolOrchestrator::start(worker.clone(), registry.clone()).await?);
            tokio::spawn(moves::keep_workspaces(here.clone()));
            tokio::spawn(upkeep::keep_quotas(worker.clone()));
            tokio::spawn(upkeep::sweep_worker(worker));
        }
        let worker = orchestrator.as_ref().map(|orchestrator| orchestrator.worker.clone());
        tokio::spawn(upkeep::sweep_console(store.clone()));
        tokio::spawn(upkeep::index_log(store.clone()));
        tokio::spawn(retention::sweep_erasures(store.clone(), worker.clone()));
        tokio::spawn(retention::sweep_aged(config.clone(), store.clone(), worker.clone()));
        tokio::spawn(webhook::keep_senders(store.clone(), config.clone()));
        let cluster = Cluster::new(store.clone(), orchestrator, Forwarder::new(auth.clone())?);
        store.join_reloads(node_id, &url, read_at.elapsed()).await?;
        let reloader = Reloader { node_id, url, listen_url, path: args.config, registry, reading: Default::default() };
        let (preview_listener, preview_url) = previews;
        let app = App::new(Node {
            config,
            reloader,
            store,
            auth,
            approvals,
            quotas,
            cluster,
            previews: PreviewNames::new(preview_url, &keys.current),
            stopping: CancellationToken::new(),
        });
        tokio::spawn(reload_when_asked(app.clone(), hangups));

        println!("listening on {}://{}", listener.scheme, listener.address);
        println!("previews on {}", preview_listener.address);
        if let Some(admin) = admin.filter(|_| prints_link) {
            println!("sign in at {}", auth::browser::sign_in_link(&app.auth, &admin).await?);
        }
        tokio::spawn(preview_listener.serve(preview::router(app.clone()), app.quotas.clone(), app.stopping.clone()));
        let router = api::router(app.clone(), console::routes(&app));
        let server = tokio::spawn(listener.serve(router, app.quotas.clone(), app.stopping.clone()));
        let serve_until_stopped = async {
            let outcome = tokio::select! {
                () = stop => Ok(()),
                error = keys.outdated(&app.store) => Err(error),
            };
            tokio::select! {
                () = shut_down(&app, worker.clone(), server) => {}
                // A second signal means now.
                () = stop_signal()? => {}
            }
            let _ = timeout(LAST_WORD, app.store.leave_reloads(node_id)).await;
            outcome
        };
        match &worker {
            Some(worker) => with_lease(worker, serve_until_stopped).await,
            None => serve_until_stopped.await,
        }
    }
}

/// Reloads this node at each SIGHUP, and when another node asks all to.
async fn reload_when_asked(app: App, mut hangups: Signal) {
    let signalled = async {
        while hangups.recv().await.is_some() {
            // In a task of its own, since recording one reload may wait for the database, and the next must not.
            let app = app.clone();
            tokio::spawn(async move { app.reload("SIGHUP").await });
        }
    };
    tokio::join!(signalled, app.answer_reloads());
}

/// Lets a worker's calls end, closes the listeners, lets open requests end, and saves.
async fn shut_down(app: &App, worker: Option<Arc<Worker>>, server: JoinHandle<()>) {
    tracing::info!("draining");
    let (start, time) = (Instant::now(), Duration::from_secs(app.config.get().cluster.drain_seconds.into()));
    let drain = worker.map(Drain::begin);
    if let Some(drain) = &drain {
        drain.finish_work().await;
    }
    app.stopping.cancel();
    let _ = timeout(time.saturating_sub(start.elapsed()).max(LAST_ANSWERS), server).await;
    if let Some(drain) = &drain {
        drain.save().await;
    }
}

/// Keeps the worker's lease while `serve` runs, and then gives it up, so that its saved sessions can move at once.
async fn with_lease(worker: &Arc<Worker>, serve: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    let outcome = tokio::select! {
        outcome = serve => outcome,
        () = upkeep::keep_lease(worker.clone()) => {
            bail!("another process has taken this node's identity; two nodes must not use copies of one data directory")
        }
    };
    let _ = timeout(LAST_WORD, worker.store.renew_lease(worker.lease.holder, Duration::ZERO, 0, true)).await;
    outcome
}

fn stop_signal() -> std::io::Result<impl Future<Output = ()> + use<>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

/// An address that can be dialled: loopback, in place of "every address".
fn reachable(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(std::net::Ipv4Addr::LOCALHOST.into());
    }
    address
}
