//! `ui`: opens the web pages, signed in.
//!
//! Invariant: the link's secret is in no command line, where other users of the machine could read it.

use std::net::{Ipv4Addr, SocketAddr};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result};
use tarpan_client::{Client, segment};
use tarpan_wire::acl::OneTimeAnswer;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

use crate::command::SUCCESS;
use crate::status::{RecordKind, kind_of};
use crate::{lookup, output};

/// How long a browser may take to start.
const BROWSER_TIMEOUT: Duration = Duration::from_secs(30);
/// A browser may open a connection in advance and send no request.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(1);

/// Open the web pages in a browser, signed in
#[derive(clap::Args)]
pub(crate) struct Open {
    /// Only print the link, which works once and for ten minutes
    #[arg(long)]
    show_url: bool,
    /// Sign in with the token in use, which is also done without this flag
    #[arg(long = "authenticate")]
    _authenticate: bool,
    /// The ID of a job, an allocation or a node, or the start of it, whose page to open
    identifier: Option<String>,
}

impl Open {
    pub async fn run(self, client: &Client) -> Result<u8> {
        let link = link_to(client, &page_of(client, self.identifier.as_deref()).await?).await?;
        output::print_line(&link)?;
        if let Some(browser) = browser().filter(|_| !self.show_url)
            && let Err(error) = open(&browser, &link).await
        {
            output::warn(&format!("{error:#}; open the link yourself"));
        }
        Ok(SUCCESS)
    }
}

// The `-ui` of other commands. Not a doc comment, which would replace their help.
#[derive(Clone, Copy, Default, clap::Args)]
pub(crate) struct UiFlag {
    /// Also open its page in a browser
    #[arg(long)]
    ui: bool,
}

impl UiFlag {
    pub fn is_set(self) -> bool {
        self.ui
    }

    /// `page` follows `/ui/`. A failure is only a warning, since the command has other work.
    pub async fn open(self, client: &Client, page: &str) {
        let opening = async {
            let browser = browser().context("there is no browser; 'tarpan ui -show-url' prints a link")?;
            open(&browser, &link_to(client, page).await?).await
        };
        if self.ui
            && let Err(error) = Box::pin(opening).await
        {
            output::warn(&format!("the page was not opened: {error:#}"));
        }
    }

    /// The job is in the client's namespace.
    pub async fn open_job(self, client: &Client, job: &str) {
        self.open(client, &job_page(client, job)).await;
    }
}

fn job_page(client: &Client, job: &str) -> String {
    format!("jobs/{}@{}", segment(job), segment(client.namespace().unwrap_or("default")))
}

/// What follows `/ui/` for the record that the start of an ID names. An evaluation or a deployment is on its job's page.
pub(crate) async fn page_of(client: &Client, identifier: Option<&str>) -> Result<String> {
    let Some(prefix) = identifier else { return Ok(String::new()) };
    Ok(match kind_of(client, prefix).await? {
        RecordKind::Job => lookup::job(client, prefix).await.map(|(client, job)| job_page(&client, &job.id))?,
        RecordKind::Allocation => format!("allocations/{}", lookup::allocation(client, prefix).await?.1.id),
        RecordKind::Node => format!("nodes/{}", lookup::node(client, Some(prefix)).await?),
        RecordKind::Evaluation => {
            lookup::evaluation(client, prefix).await.map(|(client, eval)| job_page(&client, &eval.job_id))?
        }
        RecordKind::Deployment => {
            lookup::deployment(client, prefix).await.map(|(client, it)| job_page(&client, &it.job_id))?
        }
    })
}

async fn link_to(client: &Client, page: &str) -> Result<String> {
    Ok(format!("{}/ui/{page}{}", site(client).await?, sign_in(client).await?))
}

/// A browser cannot use a socket, so the agent is asked for its port.
async fn site(client: &Client) -> Result<String> {
    if !client.address().starts_with("unix://") {
        return Ok(client.address().into());
    }
    let config = client.agent_self().read().await?.config;
    let site =
        config.get("LocalURL").and_then(|url| url.as_str()).context("the agent does not say where its pages are")?;
    Ok(site.into())
}

/// The end of the link. It is a fragment, which a browser sends nowhere.
async fn sign_in(client: &Client) -> Result<String> {
    match client.put("/v1/acl/token/onetime").answering::<OneTimeAnswer>().read().await {
        Ok(answer) => Ok(format!("#ott={}", answer.one_time_token.secret)),
        // Access control is off.
        Err(error) if error.status() == Some(400) => Ok(String::new()),
        Err(error) => Err(error.into()),
    }
}

fn browser() -> Option<String> {
    let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
    variable("BROWSER").or_else(|| variable("DISPLAY").or(variable("WAYLAND_DISPLAY")).map(|_| "xdg-open".into()))
}

/// Sends the browser to a port of this process, which gives the link to this user alone.
async fn open(browser: &str, link: &str) -> Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.context("cannot listen for the browser")?;
    let local = listener.local_addr()?;
    let mut command = tokio::process::Command::new(browser);
    command.arg(format!("http://{local}/")).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    let _browser = command.spawn().with_context(|| format!("cannot run {browser}"))?;
    let redirected = async {
        loop {
            let (stream, peer) = listener.accept().await?;
            if let Ok(Ok(())) = timeout(REQUEST_TIMEOUT, redirect(stream, local, peer, link)).await {
                return anyhow::Ok(());
            }
        }
    };
    timeout(BROWSER_TIMEOUT, redirected).await.context("no browser has asked for the pages")?
}

async fn redirect(stream: TcpStream, local: SocketAddr, peer: SocketAddr, link: &str) -> Result<()> {
    anyhow::ensure!(tarpan_host::is_from_this_user(local, peer), "another user has connected");
    let mut lines = BufReader::new(stream).lines();
    while !lines.next_line().await?.context("the browser has hung up")?.is_empty() {}
    let answer =
        format!("HTTP/1.1 303 See Other\r\nLocation: {link}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n");
    Ok(lines.get_mut().write_all(answer.as_bytes()).await?)
}
