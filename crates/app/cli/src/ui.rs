//! `ui`: opens the web pages, signed in.
//!
//! Invariant: the link's secret is in no command line, where other users of the machine could read it.

use std::net::{Ipv4Addr, SocketAddr};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result};
use tarpan_client::Client;
use tarpan_wire::acl::OneTimeAnswer;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

use crate::command::SUCCESS;
use crate::output;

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
    /// Nomad's flag; the pages are always opened signed in
    #[arg(long, hide = true)]
    authenticate: bool,
}

impl Open {
    pub async fn run(self, client: &Client) -> Result<u8> {
        let link = format!("{}/ui/{}", site(client).await?, sign_in(client).await?);
        output::print_line(&link)?;
        if let Some(browser) = browser().filter(|_| !self.show_url)
            && let Err(error) = open(&browser, &link).await
        {
            output::warn(&format!("{error:#}; open the link yourself"));
        }
        Ok(SUCCESS)
    }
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
