//! `addon`: applying a folder of modules to an environment, and steering it there.

mod config;
mod folder;
mod offline;
mod progress;
mod show;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tarpan_bundle::values_key;
use tarpan_client::{Client, segment};
use tarpan_wire::addon::{Drained, Status, Upload};

use crate::command::SUCCESS;
use crate::output::{self, Format};

const ADDONS: &str = "/v1/addons";
const CONFIG: &str = "/v1/addons/config";

#[derive(clap::Args)]
pub(crate) struct Detach {
    /// Do not wait for the converge
    #[arg(long)]
    detach: bool,
}

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Store a folder of modules, and follow their converge
    Apply {
        #[command(flatten)]
        detach: Detach,
        /// It has modules/, and perhaps global-hooks/
        folder: String,
    },
    /// List the modules and how they are doing
    List {
        #[command(flatten)]
        format: Format,
    },
    /// Switch a module on
    Enable {
        #[command(flatten)]
        detach: Detach,
        module: String,
    },
    /// Switch a module off, which stops its jobs and runs its delete hooks
    Disable {
        #[command(flatten)]
        detach: Detach,
        module: String,
    },
    /// Print or change the stored configuration
    Config(config::Config),
    /// Print the merged values: all, or those that one module sees
    Values {
        #[command(flatten)]
        format: Format,
        module: Option<String>,
    },
    /// List the queues with their tasks
    Queues {
        #[command(flatten)]
        format: Format,
    },
    /// Remove every task from a queue other than main
    Drain { queue: String },
    /// Print the latest output of hooks
    Logs {
        /// Go on printing new lines
        #[arg(long = "f")]
        follow: bool,
        /// A module, or global
        module: Option<String>,
    },
    /// Delete all modules, last first, and then the bundle
    Remove {
        #[command(flatten)]
        detach: Detach,
        /// Run no hooks
        #[arg(long)]
        force: bool,
    },
    /// Write a module to start from
    Init {
        folder: String,
        #[arg(default_value = "example")]
        module: String,
    },
    /// Check a folder of modules, without a server and without running hooks
    Lint(offline::Offline),
    /// Print the jobs of the enabled modules or of one, as they are before any hook has run
    Render {
        #[command(flatten)]
        offline: offline::Offline,
        module: Option<String>,
    },
}

impl Command {
    pub async fn run(self, client: &Client) -> Result<u8> {
        match self {
            Self::Apply { detach, folder } => {
                let files = folder::read(&folder)?;
                offline::bundle(files.clone())?.warnings().iter().for_each(|warning| output::warn(warning));
                client.put(ADDONS).json(&Upload { files }).send().await?;
                detach.follow(client, None).await
            }
            Self::List { format } if format.is_machine_readable() => format.print_response(client.get(ADDONS)).await,
            Self::List { .. } => show::modules(&client.get(ADDONS).answering().read().await?),
            Self::Enable { detach, module } => set_enabled(client, detach, &module, true).await,
            Self::Disable { detach, module } => set_enabled(client, detach, &module, false).await,
            Self::Config(command) => command.run(client).await,
            Self::Values { format, module } => {
                format.print_response(client.get("/v1/addons/values").optional("module", module)).await
            }
            Self::Queues { format } if format.is_machine_readable() => {
                format.print_response(client.get("/v1/addons/queues")).await
            }
            Self::Queues { .. } => show::queues(&client.get("/v1/addons/queues").answering::<Vec<_>>().read().await?),
            Self::Drain { queue } => {
                let request = client.put(format!("/v1/addons/queue/{}/drain", segment(&queue)));
                let Drained { removed } = request.answering().read().await?;
                output::done(&format!("Removed {} from queue {queue:?}", output::counted(removed, "task")))
            }
            Self::Logs { follow, module } => show::logs(client, module.as_deref(), follow).await,
            Self::Remove { detach, force } => {
                client.delete(ADDONS).param("force", force).send().await?;
                detach.follow(client, None).await
            }
            Self::Init { folder, module } => offline::init(&folder, &module),
            Self::Lint(offline) => offline.lint(client),
            Self::Render { offline, module } => offline.render(client, module.as_deref()),
        }
    }
}

impl Detach {
    async fn follow(&self, client: &Client, module: Option<&str>) -> Result<u8> {
        match self.detach {
            true => output::done("Stored. `tarpan addon list` shows the converge."),
            false => progress::follow(client, module).await.map(|()| SUCCESS),
        }
    }
}

async fn set_enabled(client: &Client, detach: Detach, module: &str, on: bool) -> Result<u8> {
    let status: Status = client.get(ADDONS).answering().read().await?;
    ensure!(status.state != tarpan_wire::addon::State::None, "{}", show::NO_ADDONS);
    let (_, name) =
        tarpan_bundle::order_and_name(module).ok().with_context(|| format!("{module:?} is no module's name"))?;
    client.put(CONFIG).json(&json!({format!("{}Enabled", values_key(name)): on})).send().await?;
    detach.follow(client, Some(name)).await
}
