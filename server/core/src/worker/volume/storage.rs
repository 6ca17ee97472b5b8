//! The object store of `[storage]`. Each object lies in the folder of its owner, a layer or a session.

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anyhow::Context;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::{
    ObjectStore, ObjectStoreExt, PutMode, RetryConfig,
    aws::{AmazonS3Builder, AmazonS3ConfigKey},
    local::LocalFileSystem,
    path::Path,
    prefix::PrefixStore,
};
use tollgate_model::{Error, Result, config::storage::StorageConfig};
use tollgate_workspace::object_name;
use uuid::Uuid;

/// The object that holds the store's id. Workers that read the same id share the store, whatever their URLs say.
const MARKER: &str = "tollgate-store";
/// The folder of objects in today's format.
const FORMAT: &str = "v1";

pub struct Storage {
    objects: Arc<dyn ObjectStore>,
    id: OnceLock<Uuid>,
    is_up: AtomicBool,
}

impl Storage {
    /// Sends no request, so that a worker starts while its store is down.
    pub fn open(config: &StorageConfig) -> anyhow::Result<Option<Self>> {
        let Some(url) = &config.url else { return Ok(None) };
        let objects: Arc<dyn ObjectStore> = if let Some(folder) = config.folder() {
            let store = LocalFileSystem::new_with_prefix(folder).context("storage.url")?;
            Arc::new(store.with_fsync(true).with_automatic_cleanup(true))
        } else {
            let retry =
                RetryConfig { max_retries: 3, retry_timeout: Duration::from_secs(20), ..RetryConfig::default() };
            let mut bucket = AmazonS3Builder::from_env().with_bucket_name(url.host_str().unwrap_or_default());
            if let Some(endpoint) = &config.endpoint {
                bucket = bucket.with_endpoint(endpoint.as_str().trim_end_matches('/'));
            }
            if let Some(region) = &config.region {
                bucket = bucket.with_region(region);
            }
            let is_plain =
                bucket.get_config_value(&AmazonS3ConfigKey::Endpoint).is_some_and(|it| it.starts_with("http://"));
            let bucket = bucket.with_allow_http(is_plain).with_retry(retry).build().context("cannot use [storage]")?;
            Arc::new(PrefixStore::new(bucket, Path::from_url_path(url.path()).context("storage.url")?))
        };
        Ok(Some(Self { objects, id: OnceLock::new(), is_up: AtomicBool::new(false) }))
    }

    /// Whether its latest answer was a good one.
    pub fn is_up(&self) -> bool {
        self.is_up.load(Ordering::Relaxed)
    }

    fn failed(&self, error: impl std::fmt::Display) -> Error {
        self.is_up.store(false, Ordering::Relaxed);
        Error::Unavailable(format!("[storage] is not available: {error}"))
    }

    /// Its id, without a request if that is known.
    pub(super) async fn id(&self) -> Result<Uuid> {
        match self.id.get() {
            Some(id) => Ok(*id),
            None => self.check().await,
        }
    }

    /// Makes sure that it answers and is still the same store, as a folder that has lost its mount is not.
    pub async fn check(&self) -> Result<Uuid> {
        let marker = Path::from(MARKER);
        let mut found = self.read(&marker).await?;
        if found.is_none() && self.id.get().is_none() {
            let id = Uuid::new_v4().to_string();
            match self.objects.put_opts(&marker, id.into(), PutMode::Create.into()).await {
                Ok(_) | Err(object_store::Error::AlreadyExists { .. }) => found = self.read(&marker).await?,
                Err(error) => return Err(self.failed(error)),
            }
        }
        let id = found.and_then(|bytes| Uuid::try_parse_ascii(&bytes).ok());
        let id = id.filter(|id| self.id.get_or_init(|| *id) == id);
        let id = id.ok_or_else(|| self.failed(format_args!("its object {MARKER} is gone or has been replaced")))?;
        self.is_up.store(true, Ordering::Relaxed);
        Ok(id)
    }

    async fn read(&self, path: &Path) -> Result<Option<Bytes>> {
        match async { self.objects.get(path).await?.bytes().await }.await {
            Ok(bytes) => Ok(Some(bytes)),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(self.failed(error)),
        }
    }

    pub(super) async fn put(&self, owner: &str, name: &str, object: Vec<u8>) -> Result<()> {
        self.objects.put(&path_of(owner, name), object.into()).await.map(drop).map_err(|error| self.failed(error))
    }

    /// Reads an object and checks it against its name. One that is missing or damaged is a `Conflict`.
    pub(super) async fn get(&self, owner: &str, name: &str) -> Result<Bytes> {
        let path = path_of(owner, name);
        let fault = match self.read(&path).await? {
            Some(object) if tokio::task::block_in_place(|| object_name(&object)) == name => return Ok(object),
            Some(_) => "damaged",
            None => "missing",
        };
        self.check().await?;
        Err(Error::Conflict(format!("the object {path} in [storage] is {fault}")))
    }

    pub(super) async fn delete(&self, owner: &str, names: Vec<String>) -> Result<()> {
        self.delete_paths(names.iter().map(|name| path_of(owner, name)).collect()).await
    }

    pub(super) async fn delete_all(&self, owner: &str) -> Result<()> {
        let listed = self.objects.list(Some(&Path::from_iter([FORMAT, owner]))).map_ok(|object| object.location);
        self.delete_paths(listed.try_collect().await.map_err(|error| self.failed(error))?).await
    }

    async fn delete_paths(&self, paths: Vec<Path>) -> Result<()> {
        let mut results = self.objects.delete_stream(stream::iter(paths).map(Ok).boxed());
        while let Some(result) = results.next().await {
            match result {
                Ok(_) | Err(object_store::Error::NotFound { .. }) => {}
                Err(error) => return Err(self.failed(error)),
            }
        }
        Ok(())
    }
}

fn path_of(owner: &str, name: &str) -> Path {
    Path::from_iter([FORMAT, owner, name])
}
