//! The secrets of sessions: the operator's, and those that a backend supplies, which are stored sealed.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use parking_lot::{Mutex, RwLock};
use tokio::sync::OnceCell;
use tollgate_gate::{PLACEHOLDER, Secret};
use tollgate_model::{
    Error, Result, SessionId,
    config::{
        Config,
        network::{SecretConfig, UrlPrefix},
        profiles::Profile,
    },
    network::{SecretRequest, SecretValue, SuppliedSecret},
    to_json,
};
use tollgate_store::retry_while_unavailable;

use super::Sealer;
use crate::worker::LiveSession;

const MOST_SECRETS: usize = 32;

/// Secrets by their names.
pub(super) type Secrets = BTreeMap<String, Arc<Secret>>;

/// The operator's secrets, and the means to store those of backends.
pub struct Vault {
    operators: RwLock<Secrets>,
    pub sealer: Sealer,
}

/// The secrets that a workspace's backend supplied, read on first use.
#[derive(Default)]
pub struct Keyring {
    secrets: OnceCell<Mutex<Secrets>>,
    /// Their names, with those of any that cannot be opened.
    names: Mutex<HashSet<String>>,
    renewing: tokio::sync::Mutex<()>,
}

/// Reads the values of the configuration's secrets.
pub(super) fn of_operator(config: &Config) -> anyhow::Result<Secrets> {
    let load = |(name, secret): (&String, _)| Ok((name.clone(), Arc::new(Secret::load(name, secret)?)));
    config.secrets.iter().map(load).collect::<Result<_, String>>().map_err(anyhow::Error::msg)
}

impl Vault {
    pub(super) fn new(operators: Secrets, sealer: Sealer) -> Self {
        Self { operators: operators.into(), sealer }
    }

    pub(super) fn replace(&self, operators: Secrets) {
        *self.operators.write() = operators;
    }

    /// The secrets that the session may use now. Its keyring must have been filled.
    pub(super) fn secrets_of(&self, session: &LiveSession) -> Vec<Arc<Secret>> {
        let (config, keyring) = (session.worker.config.get(), &session.workspace.keyring);
        if config.team(&session.workspace.team).is_err() {
            return Vec::new();
        }
        let mut secrets = keyring.secrets.get().map(|it| it.lock().clone()).unwrap_or_default();
        let (given, supplied) = (config.given(&session.workspace.team).secrets, keyring.names.lock().clone());
        let (settings, operators) = (session.settings(), self.operators.read());
        let named = settings.secrets.iter().filter(|name| given.contains(&name.as_str()) && !supplied.contains(*name));
        for (name, secret) in named.filter_map(|name| operators.get_key_value(name)) {
            secrets.entry(name.clone()).or_insert_with(|| secret.clone());
        }
        secrets.into_values().collect()
    }

    pub fn check(&self, profile: &Profile, requests: &[SecretRequest]) -> Result<()> {
        let names: HashSet<_> = requests.iter().map(SecretRequest::name).collect();
        if names.len() != requests.len() || names.len() > MOST_SECRETS {
            return Err(Error::Invalid(format!("secrets: a session has at most {MOST_SECRETS}, each named once")));
        }
        requests.iter().try_for_each(|request| match (request, self.operators.read().contains_key(request.name())) {
            (SecretRequest::Named(name), false) => {
                Err(Error::Invalid(format!("secrets: the configuration has no {name:?}")))
            }
            (SecretRequest::Named(name), true) if !profile.may_use_secret(name) => {
                Err(Error::Forbidden(format!("secrets: {name:?} is not among this profile's secrets")))
            }
            (SecretRequest::Named(_), true) => Ok(()),
            (SecretRequest::Supplied(supplied), false) => secret(supplied).map(drop),
            (SecretRequest::Supplied(SuppliedSecret { name, .. }), true) => {
                Err(Error::Invalid(format!("secrets: {name:?} is the name of one in the configuration")))
            }
        })
    }

    /// The placeholders of the session's secrets.
    pub fn environment(&self, session: &tollgate_model::Session) -> Vec<(String, String)> {
        let (names, operators) = (&session.settings.secrets, self.operators.read());
        let variable = |name: &String| {
            let of_operator = operators.get(name).filter(|_| !session.supplied_secrets.contains(name));
            of_operator.map_or_else(|| Secret::variable_for(name), |it| it.variable())
        };
        let mut environment: Vec<_> = names.iter().map(|name| (variable(name), PLACEHOLDER.to_owned())).collect();
        if !names.is_empty() {
            // Forges refuse a bearer token from git, and ask for a password. This has git answer with the placeholder.
            let helper = format!("!echo username=x-access-token; echo password={PLACEHOLDER}; :");
            environment.push(("GIT_CONFIG_PARAMETERS".into(), format!("'credential.helper={helper}'")));
        }
        environment
    }

    /// The secrets that come with a new session, each with its name, as they are stored.
    pub fn seal_supplied(&self, owner: SessionId, requests: &[SecretRequest]) -> Result<Vec<(String, Vec<u8>)>> {
        let mut sealed = Vec::new();
        for request in requests {
            if let SecretRequest::Supplied(supplied) = request {
                sealed.push((supplied.name.clone(), self.sealer.seal(owner, to_json(supplied))?));
            }
        }
        Ok(sealed)
    }

    /// The keyring of the session's workspace, filled if this is its first use.
    pub async fn keyring<'a>(&self, session: &'a LiveSession) -> Result<&'a Keyring> {
        let keyring = &session.workspace.keyring;
        let read = async || {
            let mut secrets = Secrets::new();
            if !session.settings().secrets.is_empty() {
                for supplied in self.supplied(session).await? {
                    secrets.insert(supplied.name.clone(), Arc::new(secret(&supplied)?));
                }
            }
            Ok::<_, Error>(Mutex::new(secrets))
        };
        keyring.secrets.get_or_try_init(read).await?;
        Ok(keyring)
    }

    pub async fn renew(&self, session: &LiveSession, name: &str, value: String) -> Result<()> {
        let keyring = self.keyring(session).await?;
        let _turn = keyring.renewing.lock().await;
        let known = self.supplied(session).await?.into_iter().find(|supplied| supplied.name == name);
        let known = known.ok_or_else(|| Error::no_such("supplied secret", name))?;
        let renewed = SuppliedSecret { value: SecretValue(value), ..known };
        let secret = Arc::new(secret(&renewed)?);
        let (owner, store) = (session.workspace.id, &session.worker.store);
        store.renew_secret(owner, session.id, name, &self.sealer.seal(owner, to_json(&renewed))?).await?;
        if let Some(secrets) = keyring.secrets.get() {
            secrets.lock().insert(renewed.name, secret);
        }
        Ok(())
    }

    /// The secrets that the backend supplied. One that cannot be opened is left out, and requests fail at its host.
    async fn supplied(&self, session: &LiveSession) -> Result<Vec<SuppliedSecret>> {
        let owner = session.workspace.id;
        let open = |(_, sealed): (_, Vec<u8>)| serde_json::from_str(&self.sealer.unseal(owner, &sealed)?).ok();
        let stored = retry_while_unavailable(|| session.worker.store.sealed_secrets(owner)).await?;
        session.workspace.keyring.names.lock().extend(stored.iter().map(|(name, _)| name.clone()));
        Ok(stored.into_iter().filter_map(open).collect())
    }
}

fn secret(supplied: &SuppliedSecret) -> Result<Secret> {
    let SuppliedSecret { name, value, urls, methods, unasked_methods, header, username } = supplied.clone();
    let urls = urls.into_iter().map(UrlPrefix::try_from).collect::<Result<_, _>>();
    let urls = urls.map_err(|why| Error::Invalid(format!("secrets.{name}: {why}")))?;
    let config = SecretConfig { urls, methods, unasked_methods, header, username, ..SecretConfig::default() };
    Secret::new(&name, config, &value.0).map_err(Error::Invalid)
}
