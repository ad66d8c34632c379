//! `tls`: a CA for the cluster, and the certificates that it signs, under Nomad's file names.
//!
//! Invariant: no file is overwritten, and a key is never readable by others.

use std::fs::{self, OpenOptions};
use std::io::{ErrorKind, Write};
use std::net::IpAddr;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::value_parser;
use tarpan_client::Client;
use tarpan_tls::{CaSigner, CaSpec, CertificateInfo, CertificateRole, CertificateSpec, IssuedCertificate, create_ca};

use crate::output::{Page, Table};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// The cluster's certificate authority
    #[command(subcommand)]
    Ca(Ca),
    /// Certificates for servers, clients and the command line
    #[command(subcommand)]
    Cert(Cert),
}

#[derive(clap::Subcommand)]
pub(crate) enum Ca {
    /// Write a new authority and its key to this folder
    Create(Box<CreateCa>),
    /// Show an authority's name and expiry, and the domains that it may sign for
    Info { file: PathBuf },
}

#[derive(clap::Subcommand)]
pub(crate) enum Cert {
    /// Write a new certificate and its key to this folder. -region names its region
    Create(Box<CreateCert>),
    /// Show a certificate's issuer, expiry, names and addresses
    Info { file: PathBuf },
}

#[derive(clap::Args)]
pub(crate) struct CreateCa {
    /// For how long it is valid
    #[arg(long, default_value_t = 1825, value_parser = value_parser!(u16).range(1..))]
    days: u16,
    /// The last label of its certificates' names
    #[arg(long, default_value = CertificateRole::DOMAIN)]
    domain: String,
    /// Let it sign only for that domain, localhost and each -additional-domain
    #[arg(long)]
    name_constraint: bool,
    /// A further domain that it may sign for; may be repeated
    #[arg(long, value_name = "domain", requires = "name_constraint")]
    additional_domain: Vec<String>,
    #[arg(long, default_value = "Tarpan Agent CA")]
    common_name: String,
    #[arg(long)]
    country: Option<String>,
    #[arg(long)]
    province: Option<String>,
    #[arg(long)]
    locality: Option<String>,
    #[arg(long)]
    street_address: Option<String>,
    #[arg(long)]
    postal_code: Option<String>,
    #[arg(long)]
    organization: Option<String>,
    #[arg(long)]
    organizational_unit: Option<String>,
}

#[derive(clap::Args)]
pub(crate) struct CreateCert {
    /// For a server
    #[arg(long)]
    server: bool,
    /// For a client, which runs tasks
    #[arg(long)]
    client: bool,
    /// For the command line
    #[arg(long)]
    cli: bool,
    /// The authority's certificate. Otherwise DOMAIN-agent-ca.pem
    #[arg(long, value_name = "file")]
    ca: Option<PathBuf>,
    /// The authority's key. Otherwise DOMAIN-agent-ca-key.pem
    #[arg(long, value_name = "file")]
    key: Option<PathBuf>,
    /// For how long it is valid
    #[arg(long, default_value_t = 365, value_parser = value_parser!(u16).range(1..))]
    days: u16,
    /// The last label of its name. Agents look for nomad
    #[arg(long, default_value = CertificateRole::DOMAIN)]
    domain: String,
    /// A further name of the agent; may be repeated
    #[arg(long, value_name = "name")]
    additional_dnsname: Vec<String>,
    /// A further address of the agent; may be repeated
    #[arg(long, value_name = "ip")]
    additional_ipaddress: Vec<IpAddr>,
}

impl Command {
    pub fn run(self, client: &Client) -> Result<u8> {
        match self {
            Self::Ca(Ca::Create(command)) => command.run(),
            Self::Ca(Ca::Info { file }) => {
                let info = CertificateInfo::of_file(&file)?;
                ensure!(info.is_ca, "{file:?} is not an authority's certificate; 'tarpan tls cert info' shows it");
                describe(&info, &[("Permitted DNS Domains", list(&info.permitted_domains))])
            }
            Self::Cert(Cert::Info { file }) => {
                let info = CertificateInfo::of_file(&file)?;
                describe(&info, &[("DNS Names", list(&info.dns_names)), ("IP Addresses", list(&info.addresses))])
            }
            Self::Cert(Cert::Create(command)) => command.run(client.region().unwrap_or("global")),
        }
    }
}

fn list(items: &[impl ToString]) -> String {
    format!("[{}]", items.iter().map(ToString::to_string).collect::<Vec<_>>().join(" "))
}

fn describe(info: &CertificateInfo, more: &[(&str, String)]) -> Result<u8> {
    let expiry = jiff::Timestamp::from_second(info.not_after).unwrap_or(jiff::Timestamp::MAX);
    let mut table = Table::new(&["Serial Number", &info.serial]);
    table.row(&[&"Issuer CN", &info.issuer]);
    table.row(&[&"Common Name", &info.subject]);
    table.row(&[&"Expiry Date", &expiry.strftime("%Y-%m-%d %H:%M:%S +0000 UTC")]);
    more.iter().for_each(|(name, value)| table.row(&[name, value]));
    Page::default().table(&table).finish()
}

impl CreateCa {
    fn run(self) -> Result<u8> {
        let domains = [self.domain.clone(), "localhost".into()].into_iter().chain(self.additional_domain);
        let spec = CaSpec {
            common_name: self.common_name,
            country: self.country.unwrap_or_default(),
            province: self.province.unwrap_or_default(),
            locality: self.locality.unwrap_or_default(),
            street_address: self.street_address.unwrap_or_default(),
            postal_code: self.postal_code.unwrap_or_default(),
            organization: self.organization.unwrap_or_default(),
            organizational_unit: self.organizational_unit.unwrap_or_default(),
            days: self.days,
            permitted_domains: if self.name_constraint { domains.collect() } else { Vec::new() },
        };
        save("CA", &format!("{}-agent-ca", self.domain), &create_ca(&spec)?)
    }
}

impl CreateCert {
    fn run(self, region: &str) -> Result<u8> {
        let (role, what) = match (self.server, self.client, self.cli) {
            (true, false, false) => (CertificateRole::Server, "Server"),
            (false, true, false) => (CertificateRole::Client, "Client"),
            (false, false, true) => (CertificateRole::Cli, "Cli"),
            _ => bail!("choose exactly one of -server, -client and -cli"),
        };
        let domain = self.domain;
        let ca = self.ca.unwrap_or_else(|| format!("{domain}-agent-ca.pem").into());
        let key = self.key.unwrap_or_else(|| format!("{domain}-agent-ca-key.pem").into());
        let stem = format!("{region}-{}-{domain}", role.as_str());
        let (more_names, more_addresses) = (self.additional_dnsname, self.additional_ipaddress);
        let spec = CertificateSpec { role, region: region.into(), domain, more_names, more_addresses, days: self.days };
        save(what, &stem, &CaSigner::load(&ca, &key)?.issue(&spec)?)
    }
}

/// Both files or neither.
fn save(what: &str, stem: &str, issued: &IssuedCertificate) -> Result<u8> {
    ensure!(!stem.contains('/'), "a domain cannot hold a slash");
    let (certificate, key) = (format!("{stem}.pem"), format!("{stem}-key.pem"));
    create(&key, &issued.key, 0o600)?;
    create(&certificate, &issued.certificate, 0o644).inspect_err(|_| drop(fs::remove_file(&key)))?;
    let mut page = Page::default();
    page.line(format!("==> {what} certificate saved to {certificate}"));
    page.line(format!("==> {what} certificate key saved to {key}")).finish()
}

fn create(path: &str, text: &str, mode: u32) -> Result<()> {
    let mut file = match OpenOptions::new().write(true).create_new(true).mode(mode).open(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => bail!("{path} already exists"),
        file => file.with_context(|| format!("cannot write {path}"))?,
    };
    let written = file.write_all(text.as_bytes()).and_then(|()| file.sync_all());
    written.inspect_err(|_| drop(fs::remove_file(path))).with_context(|| format!("cannot write {path}"))
}
