//! A credential that only the gate holds, and how it is put into a request.

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::Method;
use hyper::header::{AUTHORIZATION, HeaderName, HeaderValue};
use hyper::http::request::Parts;
use percent_encoding::percent_decode;
use tollgate_model::config::{
    network::{SecretConfig, UrlPrefix},
    variable,
};
use tollgate_policy::hosts::HostApprovalKey;

/// What a session sees in place of any value. The URL of a request decides which secret it stands for.
pub const PLACEHOLDER: &str = "tollgate-placeholder";

pub(super) const METHOD_OVERRIDES: [&str; 3] = ["x-http-method-override", "x-http-method", "x-method-override"];
const READING_METHODS: [&str; 3] = ["GET", "HEAD", "OPTIONS"];
const LONGEST_VALUE: usize = 16 * 1024;

pub struct Secret {
    name: String,
    config: SecretConfig,
    header: HeaderName,
    value: String,
}

impl Secret {
    /// One of the operator's, with its value from the environment or a file.
    pub fn load(name: &str, config: &SecretConfig) -> Result<Self, String> {
        let value = match (&config.value_env, &config.value_file) {
            (Some(name), None) => variable(name),
            (None, Some(path)) => std::fs::read_to_string(path).map_err(|error| format!("{}: {error}", path.display())),
            _ => Err("give one of value_env and value_file".into()),
        };
        Self::new(name, config.clone(), &value.map_err(|why| format!("secrets.{name}: {why}"))?)
    }

    pub fn new(name: &str, config: SecretConfig, value: &str) -> Result<Self, String> {
        let refuse = |why: &str| format!("secrets.{name}: {why}");
        let is_word = |text: &str, extra: &str| {
            (1..=64).contains(&text.len()) && text.chars().all(|c| c.is_ascii_alphanumeric() || extra.contains(c))
        };
        let value = value.trim_start_matches('\u{feff}').trim();
        if !is_word(name, "_-") || config.env.as_ref().is_some_and(|variable| !is_word(variable, "_")) {
            return Err(refuse("its name and its env are 1 to 64 letters, digits and underscores"));
        }
        if value.is_empty() || value.len() > LONGEST_VALUE || HeaderValue::from_str(value).is_err() {
            return Err(refuse("its value must be one line of at most 16 KiB, and not empty"));
        }
        if config.urls.is_empty() {
            return Err(refuse("it has no urls, so it could never be used"));
        }
        if let Some(method) =
            config.methods.iter().chain(&config.unasked_methods).find(|method| method.parse::<Method>().is_err())
        {
            return Err(refuse(&format!("{method:?} is not an HTTP method")));
        }
        let header = config.header_name().map_err(|why| refuse(&why))?;
        Ok(Self { name: name.to_owned(), config, header, value: value.to_owned() })
    }

    /// The variable that holds the placeholder.
    pub fn variable(&self) -> String {
        let named = self.config.env.as_ref().or(self.config.value_env.as_ref());
        named.cloned().unwrap_or_else(|| Self::variable_for(&self.name))
    }

    /// The variable of a secret that names none.
    pub fn variable_for(name: &str) -> String {
        name.to_ascii_uppercase().replace('-', "_")
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    /// Whether a request that gets it must be reviewed. One that `acts_as` something else is a write, whatever that is.
    pub(super) fn asks_about(&self, method: &str, acts_as: Option<&str>) -> bool {
        let is_listed =
            |method: &str| self.config.unasked_methods.iter().any(|listed| listed.eq_ignore_ascii_case(method));
        let is_unasked = READING_METHODS.contains(&method) || is_listed(method);
        !is_unasked || acts_as.is_some_and(|names| !names.split(' ').all(is_listed))
    }

    pub(super) fn is_for(&self, origin: &HostApprovalKey) -> bool {
        self.config.urls.iter().any(|prefix| prefix.origin == *origin)
    }

    /// The length of the longest prefix that covers the request, if one does.
    pub(super) fn fit(&self, origin: &HostApprovalKey, request: &Parts) -> Option<usize> {
        let (method, path) = (request.method.as_str(), request.uri.path());
        let method_fits = match &self.config.methods[..] {
            [] => method != "TRACE",
            listed => {
                listed.iter().any(|m| m.eq_ignore_ascii_case(method))
                    && !METHOD_OVERRIDES.iter().any(|h| request.headers.contains_key(*h))
            }
        };
        let covers = |prefix: &&UrlPrefix| {
            let rest = path.strip_prefix(&prefix.path).filter(|_| prefix.origin == *origin);
            rest.is_some_and(|rest| prefix.path.ends_with('/') || rest.is_empty() || rest.starts_with('/'))
        };
        self.config
            .urls
            .iter()
            .filter(covers)
            .map(|prefix| prefix.path.len())
            .max()
            .filter(|_| method_fits && !climbs(path))
    }

    /// Sets the header. A placeholder in it is replaced where it stands, so the client may choose the scheme.
    /// Returns the value's encoding, if it was sent in another than its own.
    pub(super) fn add_to(&self, request: &mut Parts) -> Option<String> {
        let given = request.headers.get(&self.header).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let decoded =
            given.strip_prefix("Basic ").and_then(|pair| String::from_utf8(BASE64_STANDARD.decode(pair).ok()?).ok());
        let pair = match (decoded, &self.config.username) {
            (_, Some(user)) => Some(format!("{user}:{}", self.value)),
            (Some(pair), None) if pair.contains(PLACEHOLDER) => Some(pair.replacen(PLACEHOLDER, &self.value, 1)),
            _ => None,
        };
        let encoded = pair.map(|pair| BASE64_STANDARD.encode(pair));
        let text = match &encoded {
            Some(encoded) => format!("Basic {encoded}"),
            None if given.contains(PLACEHOLDER) => given.replacen(PLACEHOLDER, &self.value, 1),
            None if self.header == AUTHORIZATION && !self.value.contains(' ') => format!("Bearer {}", self.value),
            None => self.value.clone(),
        };
        if let Ok(mut value) = HeaderValue::try_from(text) {
            value.set_sensitive(true);
            request.headers.insert(&self.header, value);
        }
        encoded
    }

    /// The value, less any scheme that it starts with.
    pub(super) fn token(&self) -> &str {
        self.value.split_once(' ').map_or(&self.value, |(_, token)| token)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Secret").field("name", &self.name).finish_non_exhaustive()
    }
}

/// Whether some server might read `path` as leaving the folder that it starts in.
fn climbs(path: &str) -> bool {
    let once: Vec<u8> = percent_decode(path.as_bytes()).collect();
    let decoded: Vec<u8> = percent_decode(&once).collect();
    decoded.split(|byte| b"/\\;".contains(byte)).any(|segment| segment.trim_ascii() == b"..")
}
