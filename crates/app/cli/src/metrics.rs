//! `operator metrics`.

use anyhow::Result;
use tarpan_client::Client;

use crate::command::SUCCESS;
use crate::output::{self, Format};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Encoding {
    Json,
    Prometheus,
}

/// Print the metrics of the agent that is asked
#[derive(clap::Args)]
pub(crate) struct Metrics {
    /// Indent the JSON
    #[arg(long)]
    pretty: bool,
    /// Default: json
    #[arg(long = "format", value_name = "format")]
    encoding: Option<Encoding>,
    #[command(flatten)]
    output: Format,
}

impl Metrics {
    pub async fn run(self, client: &Client) -> Result<u8> {
        let (is_text, is_reshaped) =
            (self.encoding == Some(Encoding::Prometheus), self.pretty || self.output.is_machine_readable());
        anyhow::ensure!(!is_text || !is_reshaped, "-pretty, -json and -t are for JSON, not for -format=prometheus");
        if is_reshaped {
            return self.output.print_response(client.metrics()).await;
        }
        let body = client.metrics().optional("format", is_text.then_some("prometheus")).send().await?.body;
        output::raw(&[body.trim_ascii_end(), b"\n"].concat()).map(|()| SUCCESS)
    }
}
