//! The TLS of one agent: its listeners, its dialling, and the rereading of its files.
//!
//! Invariant: a reload changes all of them or none, and touches no connection that is open.

use std::{io, path::PathBuf, sync::Arc, time::SystemTime};

use tokio::{net::TcpStream, sync::watch};

use crate::{
    AcceptError, Acceptor, CertificateRole, ClientCertificate, Connector, Credentials, FileError, Socket, Validity,
    ValidityStatus, accept::peer_is_named, begins_with_handshake, cluster::ApiCertificates,
};

/// What Nomad's `tls` block says.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TlsConfig {
    pub http: bool,
    pub rpc: bool,
    /// Needed for `rpc` and for `verify_https_client`.
    pub ca_file: Option<PathBuf>,
    pub cert_file: PathBuf,
    pub key_file: PathBuf,
    pub verify_https_client: bool,
    /// On the link, each end's certificate must have the name of its role in this region.
    pub verify_server_hostname: bool,
    pub only_tls13: bool,
}

/// The default is an agent without TLS. Clones share their certificates.
#[derive(Debug, Clone, Default)]
pub struct AgentTls {
    config: Option<TlsConfig>,
    region: String,
    api: Option<Acceptor>,
    link: Option<Acceptor>,
    connector: Option<Connector>,
    /// The link uses the cluster's own CA.
    has_cluster_link: bool,
    /// For an API without files of the operator's.
    cluster_api: Option<Arc<dyn ApiCertificates>>,
    /// Of the certificates that are in use.
    validity: watch::Sender<Vec<Validity>>,
}

impl AgentTls {
    pub fn load(config: Option<&TlsConfig>, region: &str) -> Result<Self, FileError> {
        let Some(config) = config else { return Ok(Self { region: region.to_owned(), ..Self::default() }) };
        let mut credentials = Credentials::load(config.ca_file.as_deref(), &config.cert_file, &config.key_file)?;
        if config.only_tls13 {
            credentials = credentials.without_tls12();
        }
        let unusable = |error| FileError::new(&config.cert_file, error);
        let acceptor = |clients| Acceptor::new(&credentials, clients).map_err(unusable);
        let callers =
            if config.verify_https_client { ClientCertificate::Required } else { ClientCertificate::NotAsked };
        let server =
            config.verify_server_hostname.then(|| CertificateRole::Server.name(region, CertificateRole::DOMAIN));
        let ca = config.ca_file.as_deref().map(|path| Validity::of_ca_file("tls.ca_file", path));
        let validity = [Validity::of_chain("tls.cert_file", &config.cert_file)?, ca.transpose()?.flatten()];
        Ok(Self {
            validity: watch::Sender::new(validity.into_iter().flatten().collect()),
            config: Some(config.clone()),
            region: region.to_owned(),
            api: config.http.then(|| acceptor(callers)).transpose()?,
            link: config.rpc.then(|| acceptor(ClientCertificate::Required)).transpose()?,
            connector: config
                .rpc
                .then(|| Connector::new(&credentials, server.as_deref()))
                .transpose()
                .map_err(unusable)?,
            ..Self::default()
        })
    }

    /// Uses the cluster's own CA on the link, and with `api` also on an API that has no files.
    pub fn with_cluster_ca(self, connector: Connector, api: Option<Arc<dyn ApiCertificates>>) -> Self {
        let cluster_api = api.filter(|_| self.api.is_none());
        Self { connector: Some(connector), has_cluster_link: true, cluster_api, ..self }
    }

    pub fn has_cluster_link(&self) -> bool {
        self.has_cluster_link
    }

    /// Whether the API takes HTTPS with the cluster's own CA, and nothing else from other machines.
    pub fn has_cluster_api(&self) -> bool {
        self.cluster_api.as_ref().is_some_and(|api| !api.is_plain())
    }

    /// Takes a connection to the API's port. `is_local` if it comes from this machine. The caller sets the timeout.
    pub async fn accept_api(&self, stream: TcpStream, is_local: bool) -> Result<Socket, AcceptError> {
        if let Some(acceptor) = &self.api {
            return acceptor.accept(stream).await;
        }
        let Some(api) = self.cluster_api.as_ref().filter(|api| !api.is_plain()) else {
            return Ok(crate::plain(stream));
        };
        match begins_with_handshake(&stream).await? {
            true => api.acceptor().await?.accept(stream).await,
            false if is_local => Ok(crate::plain(stream)),
            false => Err(AcceptError::Plain(stream)),
        }
    }

    /// Reads the files again, for the connections to come. Answers whether there are any.
    pub fn reload(&self) -> Result<bool, FileError> {
        let new = Self::load(self.config.as_ref(), &self.region)?;
        let (validity, now) = (new.validity(), SystemTime::now());
        if let (Some(invalid), Some(config)) =
            (validity.iter().find(|it| it.status(now) == ValidityStatus::Invalid), &self.config)
        {
            return Err(FileError::new(&config.cert_file, invalid.describe(now)));
        }
        self.validity.send_replace(validity);
        self.api
            .iter()
            .zip(&new.api)
            .chain(self.link.iter().zip(&new.link))
            .for_each(|(old, new)| old.replace_with(new));
        self.connector.iter().zip(&new.connector).for_each(|(old, new)| old.replace_with(new));
        Ok(self.config.is_some())
    }

    /// The validity periods of the certificates that are in use.
    pub fn validity(&self) -> Vec<Validity> {
        self.validity.borrow().clone()
    }

    /// Whether other agents would accept the certificate in the files for this `role`.
    pub fn check_link(&self, role: CertificateRole) -> Result<(), FileError> {
        let Some(config) = self.config.as_ref().filter(|config| config.rpc) else { return Ok(()) };
        let credentials = Credentials::load(config.ca_file.as_deref(), &config.cert_file, &config.key_file)?;
        credentials.check_for(role, config.verify_server_hostname.then_some(&self.region)).map_err(|error| {
            let problem =
                format!("agents that trust `tls.ca_file` would not take it as a {}'s: {error}", role.as_str());
            FileError::new(&config.cert_file, problem)
        })
    }

    /// For the API's port, if it uses the operator's files.
    pub fn api(&self) -> Option<&Acceptor> {
        self.api.as_ref()
    }

    /// Whether the API's certificate is for this name, which a page of another site cannot then have as its own.
    pub fn api_is_named(&self, name: &str) -> bool {
        let of_part =
            |role: CertificateRole| role.name(&self.region, CertificateRole::DOMAIN).eq_ignore_ascii_case(name);
        match &self.api {
            Some(acceptor) => acceptor.is_named(name),
            None => {
                self.has_cluster_api()
                    && (name == crate::cluster::SERVER_NAME
                        || of_part(CertificateRole::Server)
                        || of_part(CertificateRole::Client))
            }
        }
    }

    /// For dialling a server's link port.
    pub fn connector(&self) -> Option<&Connector> {
        self.connector.as_ref()
    }

    /// Whoever gets through [`Self::accept_link`] has proved to be an agent of the cluster.
    pub fn secures_link(&self) -> bool {
        self.link.is_some()
    }

    /// Takes a connection to the link's port. The caller sets the timeout.
    pub async fn accept_link(&self, stream: TcpStream) -> io::Result<Socket> {
        let (Some(acceptor), Some(config)) = (&self.link, &self.config) else { return Ok(crate::plain(stream)) };
        let socket = acceptor.accept(stream).await?;
        let name = |role: CertificateRole| role.name(&self.region, CertificateRole::DOMAIN);
        let is = |role| peer_is_named(&socket, &name(role));
        if is(CertificateRole::Client)
            || is(CertificateRole::Server)
            || !(config.verify_server_hostname || is(CertificateRole::Cli))
        {
            return Ok(socket);
        }
        Err(io::Error::other(format!(
            "its certificate is for neither {} nor {}",
            name(CertificateRole::Client),
            name(CertificateRole::Server)
        )))
    }
}
