//! The certificate authorities that the gate and the cells trust, and the gate's own.
//!
//! The gate's key exists only in memory. Cells do not outlive the process, so nothing needs it later.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::{TlsAcceptor, TlsConnector, client, server};
use tollgate_policy::hosts::Host;
use tollgate_sandbox::FILES_DIR;

const PEM_FILE: &str = "ca-bundle.pem";
const JAVA_FILE: &str = "ca-bundle.jks";
/// Built on GnuTLS, wget and apt read none of the variables below.
const WGET_FILE: &str = "wgetrc";
const APT_FILE: &str = "apt.conf";
/// The variables from which OpenSSL, Go, curl, git, Python, Node, cargo, Deno, gRPC and AWS tools take a bundle.
/// npm has its own, because a `cafile` in its settings makes it ignore Node's.
const PEM_VARIABLES: [&str; 11] = [
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "npm_config_cafile",
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "NODE_EXTRA_CA_CERTS",
    "CARGO_HTTP_CAINFO",
    "DENO_CERT",
    "AWS_CA_BUNDLE",
];

type Files = Vec<(String, Arc<[u8]>)>;

pub struct Trust {
    authority: Arc<CertifiedIssuer<'static, KeyPair>>,
    extra: Vec<CertificateDer<'static>>,
    /// Reading the system's roots is slow, and most nodes never need them.
    loaded: OnceLock<(Arc<RootCertStore>, Files)>,
}

impl Trust {
    /// Reads the operator's authorities. The gate's own is that of `earlier`, or else a new one.
    pub(super) fn load(ca_files: &[PathBuf], earlier: Option<Arc<Self>>) -> anyhow::Result<Arc<Self>> {
        let mut extra = Vec::new();
        for path in ca_files {
            let read = || -> anyhow::Result<Vec<_>> {
                let text = std::fs::read_to_string(path)?;
                let certificates = CertificateDer::pem_slice_iter(text.trim_start_matches('\u{feff}').as_bytes());
                let certificates = certificates.collect::<Result<Vec<_>, _>>()?;
                ensure!(!certificates.is_empty(), "it holds no PEM certificate");
                certificates.iter().try_for_each(|certificate| RootCertStore::empty().add(certificate.clone()))?;
                Ok(certificates)
            };
            extra.extend(read().with_context(|| format!("network.ca_files: cannot use {}", path.display()))?);
        }
        let authority = match earlier {
            Some(earlier) if earlier.extra == extra => return Ok(earlier),
            Some(earlier) => earlier.authority.clone(),
            None => Arc::new(new_authority()?),
        };
        Ok(Arc::new(Self { authority, extra, loaded: OnceLock::new() }))
    }

    /// Whether the operator added authorities, which every cell must then be given.
    pub fn has_extra(&self) -> bool {
        !self.extra.is_empty()
    }

    /// The bundles to put in a cell.
    pub fn files(&self) -> Files {
        self.loaded().1.clone()
    }

    /// The variables that point a cell's programs at [`Self::files`].
    pub fn environment() -> impl Iterator<Item = (String, String)> {
        let java = ("JAVA_TOOL_OPTIONS".to_owned(), format!("-Djavax.net.ssl.trustStore={FILES_DIR}/{JAVA_FILE}"));
        let wget = ("SYSTEM_WGETRC".to_owned(), format!("{FILES_DIR}/{WGET_FILE}"));
        let apt = ("APT_CONFIG".to_owned(), format!("{FILES_DIR}/{APT_FILE}"));
        PEM_VARIABLES.iter().map(|name| (name.to_string(), format!("{FILES_DIR}/{PEM_FILE}"))).chain([java, wget, apt])
    }

    fn loaded(&self) -> &(Arc<RootCertStore>, Files) {
        self.loaded.get_or_init(|| {
            let mut certificates = rustls_native_certs::load_native_certs().certs;
            certificates.extend(self.extra.iter().cloned());
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(certificates.iter().cloned());
            certificates.push(self.authority.der().clone());
            let files = [
                (PEM_FILE, pem_bundle(&certificates)),
                (JAVA_FILE, java_store(&certificates)),
                (WGET_FILE, format!("ca_certificate = {FILES_DIR}/{PEM_FILE}\n").into_bytes()),
                (APT_FILE, format!("Acquire::https::CAInfo \"{FILES_DIR}/{PEM_FILE}\";\n").into_bytes()),
            ];
            (Arc::new(roots), files.map(|(name, bytes)| (name.to_owned(), bytes.into())).into())
        })
    }

    /// Speaks TLS to `host`, checking its certificate.
    pub(super) async fn connect<S>(&self, host: &Host, server: S) -> anyhow::Result<client::TlsStream<S>>
    where
        S: AsyncRead + AsyncWrite + Unpin,
    {
        let config = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(self.loaded().0.clone())
            .with_no_client_auth();
        let name = ServerName::try_from(host.to_string())?;
        Ok(TlsConnector::from(Arc::new(config)).connect(name, server).await?)
    }

    /// Speaks TLS as `host`.
    pub(super) async fn accept<S>(&self, host: &Host, client: S) -> anyhow::Result<server::TlsStream<S>>
    where
        S: AsyncRead + AsyncWrite + Unpin,
    {
        let key = KeyPair::generate()?;
        let mut params = CertificateParams::new([host.to_string()])?;
        params.distinguished_name.push(DnType::CommonName, "Tollgate");
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let chain = vec![params.signed_by(&key, self.authority.as_ref())?.der().clone()];
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, PrivatePkcs8KeyDer::from(key.serialize_der()).into())?;
        config.send_tls13_tickets = 0;
        Ok(TlsAcceptor::from(Arc::new(config)).accept(client).await?)
    }
}

fn new_authority() -> anyhow::Result<CertifiedIssuer<'static, KeyPair>> {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, "Tollgate gate");
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    Ok(CertifiedIssuer::self_signed(params, KeyPair::generate()?)?)
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but it is the provider that this build has")]
fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn pem_bundle(certificates: &[CertificateDer]) -> Vec<u8> {
    let block = |der: &CertificateDer| {
        let lines: Vec<_> = der.chunks(48).map(|line| BASE64_STANDARD.encode(line)).collect();
        format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", lines.join("\n"))
    };
    certificates.iter().map(block).collect::<String>().into_bytes()
}

/// The same in the JKS format, since the JVM reads no PEM bundle.
fn java_store(certificates: &[CertificateDer]) -> Vec<u8> {
    const MAGIC_AND_VERSION: [u8; 8] = [0xFE, 0xED, 0xFE, 0xED, 0, 0, 0, 2];
    const TRUSTED_CERTIFICATE: u32 = 2;
    let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
    let mut store = [&MAGIC_AND_VERSION[..], &(certificates.len() as u32).to_be_bytes()].concat();
    for (index, der) in certificates.iter().enumerate() {
        let (alias, date, length) = (text(&index.to_string()), [0; 8], (der.len() as u32).to_be_bytes());
        store.extend([&TRUSTED_CERTIFICATE.to_be_bytes()[..], &alias, &date, &text("X.509"), &length, der].concat());
    }
    // The format's checksum covers a password, here the JVM's usual one, and a fixed phrase.
    let password: Vec<u8> = "changeit".encode_utf16().flat_map(u16::to_be_bytes).collect();
    let checksum = digest(&SHA1_FOR_LEGACY_USE_ONLY, &[&password[..], b"Mighty Aphrodite", &store].concat());
    store.extend(checksum.as_ref());
    store
}
