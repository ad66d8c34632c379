//! The tree of commands, and running a parsed one to its exit code.

use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use clap::{ArgMatches, Args, FromArgMatches, Subcommand};
use tarpan_client::Client;

use crate::args::{GeneralOptions, PLAN_ERROR};
use crate::login::SavedLogin;
use crate::snapshot::{self, OfflineRestore};
use crate::{
    StoredData, acl, agent, alloc, deployment, env, eval, job, login, namespace, node, operator, output, scaling,
    service, status, system, tls, var,
};

/// The exit code of a command that succeeded.
pub(crate) const SUCCESS: u8 = 0;

/// A running command. Boxed, so that the tree's future is not as large as all of them together.
pub(crate) type CommandFuture<'a> = futures_util::future::LocalBoxFuture<'a, Result<u8>>;

// Those without a description take it from their arguments' struct.
#[derive(Subcommand)]
enum TopLevel {
    /// Manage access control: policies, roles and tokens
    #[command(subcommand)]
    Acl(acl::Command),
    Action(alloc::Action),
    /// Keep a folder of modules converged in an environment
    #[command(subcommand)]
    Addon(crate::addon::Command),
    AgentInfo(agent::Info),
    /// Look into allocations, and act on them
    #[command(subcommand)]
    Alloc(alloc::Command),
    /// Watch and steer the rollout of job versions
    #[command(subcommand)]
    Deployment(deployment::Command),
    /// Create, limit, suspend and destroy environments
    #[command(subcommand)]
    Env(env::Command),
    /// Look at the scheduler's decisions
    #[command(subcommand)]
    Eval(eval::Command),
    Exec(alloc::Exec),
    Fmt(crate::fmt::Fmt),
    Fs(alloc::Fs),
    /// Copy records from another cluster
    #[command(subcommand)]
    Import(crate::import::Command),
    Init(job::Init),
    Inspect(job::Inspect),
    /// Run, change and look at jobs
    #[command(subcommand)]
    Job(job::Command),
    Login(login::Login),
    LoginCommand(login::LoginCommand),
    /// Forget what `login` has stored
    Logout,
    Logs(alloc::Logs),
    Monitor(crate::monitor::Monitor),
    /// Create, list and delete namespaces
    #[command(subcommand)]
    Namespace(namespace::Command),
    /// Look at nodes, and take them in and out of service
    #[command(subcommand)]
    Node(node::Command),
    /// Look after the cluster: settings, backups, debugging, and the API by hand
    #[command(subcommand)]
    Operator(operator::Command),
    Plan(job::Plan),
    /// Look at the sync to outside service registries
    #[command(subcommand)]
    Registry(crate::registry::Command),
    /// Write and read custom resources
    #[command(subcommand)]
    Resource(crate::resource::Command),
    Run(job::Run),
    /// Look at scaling policies
    #[command(subcommand)]
    Scaling(scaling::Command),
    /// Look at the servers
    #[command(subcommand)]
    Server(agent::Server),
    /// Look at the service catalogue
    #[command(subcommand)]
    Service(service::Command),
    Start(job::Start),
    Status(status::Status),
    Stop(job::Stop),
    /// Tidy the cluster's records
    #[command(subcommand)]
    System(system::Command),
    /// Make the cluster's certificates
    #[command(subcommand)]
    Tls(tls::Command),
    Ui(crate::ui::Open),
    Validate(job::Validate),
    /// Read, write and lock variables
    #[command(subcommand)]
    Var(var::Command),
    Why(job::Why),
}

impl TopLevel {
    fn run(self, client: &Client, stored: StoredData) -> CommandFuture<'_> {
        match self {
            Self::Acl(command) => Box::pin(command.run(client)),
            Self::Action(command) => Box::pin(command.run(client)),
            Self::Addon(command) => Box::pin(command.run(client)),
            Self::AgentInfo(command) => Box::pin(command.run(client)),
            Self::Alloc(command) => command.run(client),
            Self::Deployment(command) => Box::pin(command.run(client)),
            Self::Env(command) => Box::pin(command.run(client)),
            Self::Eval(command) => Box::pin(command.run(client)),
            Self::Exec(command) => Box::pin(command.run(client)),
            Self::Fmt(command) => Box::pin(async { command.run() }),
            Self::Fs(command) => Box::pin(command.run(client)),
            Self::Import(command) => Box::pin(command.run(client)),
            Self::Init(command) => Box::pin(command.run(client)),
            Self::Inspect(command) => Box::pin(command.run(client)),
            Self::Job(command) => command.run(client),
            Self::Login(_) | Self::Logout => Box::pin(async { bail!("that command makes a client of its own") }),
            Self::LoginCommand(command) => Box::pin(command.run(client)),
            Self::Logs(command) => Box::pin(command.run(client)),
            Self::Monitor(command) => Box::pin(command.run(client)),
            Self::Namespace(command) => Box::pin(command.run(client)),
            Self::Node(command) => Box::pin(command.run(client)),
            Self::Operator(command) => Box::pin(command.run(client, stored)),
            Self::Plan(command) => Box::pin(command.run(client)),
            Self::Registry(command) => Box::pin(command.run(client)),
            Self::Resource(command) => Box::pin(command.run(client)),
            Self::Run(command) => Box::pin(command.run(client)),
            Self::Scaling(command) => Box::pin(command.run(client)),
            Self::Server(command) => Box::pin(command.run(client)),
            Self::Service(command) => Box::pin(command.run(client)),
            Self::Start(command) => Box::pin(command.run(client)),
            Self::Status(command) => Box::pin(command.run(client)),
            Self::Stop(command) => Box::pin(command.run(client)),
            Self::System(command) => Box::pin(command.run(client)),
            Self::Tls(command) => Box::pin(async { command.run(client) }),
            Self::Ui(command) => Box::pin(command.run(client)),
            Self::Validate(command) => Box::pin(async { command.run(client) }),
            Self::Var(command) => Box::pin(command.run(client)),
            Self::Why(command) => Box::pin(command.run(client)),
        }
    }
}

/// Any command of this crate, with the general options. Flatten it into the program's own subcommands.
pub struct Command {
    general: Box<GeneralOptions>,
    inner: Box<TopLevel>,
    /// The exit code if it fails.
    failure_code: u8,
}

impl Command {
    /// The program runs such a command itself, in place of [`run`].
    pub fn as_offline_restore(&self) -> Option<OfflineRestore> {
        match &*self.inner {
            TopLevel::Operator(operator::Command::Snapshot(snapshot::Command::Restore { config, file })) => {
                (!config.is_empty()).then(|| OfflineRestore { config: config.clone(), file: file.clone() })
            }
            _ => None,
        }
    }

    /// The same for `node join`.
    pub fn as_join(&self) -> Option<node::Join> {
        let TopLevel::Node(node::Command::Join(join)) = &*self.inner else { return None };
        Some(node::Join { cluster_region: self.general.region.clone(), ..node::Join::clone(join) })
    }
}

/// Runs the command on this thread, and prints any error.
pub fn run(command: Command, stored: StoredData) -> ExitCode {
    let Command { general, inner, failure_code } = command;
    if let Some(on) = general.colours() {
        output::choose_colours(on);
    }
    let run = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().context("cannot start")?;
        let outcome = match *inner {
            // These two must work when the saved login is unreadable, since they repair it.
            TopLevel::Login(login) => {
                runtime.block_on(login.run(general.settings_with(SavedLogin::read().ok().flatten())))
            }
            TopLevel::Logout => login::logout(),
            inner => runtime.block_on(inner.run(&general.client()?, stored)),
        };
        // A read of standard input may still be waiting, and must not keep the program alive.
        runtime.shutdown_background();
        outcome
    };
    run().unwrap_or_else(|error| output::report_as(&error, failure_code)).into()
}

impl FromArgMatches for Command {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let inner = Box::new(TopLevel::from_arg_matches(matches)?);
        let path = std::iter::successors(matches.subcommand(), |(_, matches)| matches.subcommand());
        let (name, own) = path.last().unwrap_or(("", matches));
        Ok(Self {
            general: Box::new(GeneralOptions::from_arg_matches(own)?),
            inner,
            failure_code: if name == "plan" { PLAN_ERROR } else { 1 },
        })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|new| *self = new)
    }
}

/// Written out so that the general options reach these commands, and not those that the program adds beside them.
impl Subcommand for Command {
    fn augment_subcommands(program: clap::Command) -> clap::Command {
        TopLevel::augment_subcommands(program).mut_subcommands(|command| {
            match Self::has_subcommand(command.get_name()) {
                true => GeneralOptions::augment_args(command),
                false => command,
            }
        })
    }

    fn augment_subcommands_for_update(program: clap::Command) -> clap::Command {
        Self::augment_subcommands(program)
    }

    fn has_subcommand(name: &str) -> bool {
        TopLevel::has_subcommand(name)
    }
}

#[cfg(test)]
mod tests {
    use std::ffi::OsString;

    use clap::{CommandFactory, Parser};

    use super::*;
    use crate::args::{EarlyExit, try_parse};

    #[derive(Parser)]
    #[command(name = "tarpan")]
    enum Program {
        Agent,
        #[command(flatten)]
        Cluster(Command),
    }

    fn parse(line: &str) -> Result<Program, EarlyExit> {
        try_parse(format!("tarpan {line}").split(' ').map(OsString::from).collect())
    }

    #[test]
    fn every_command_is_well_formed_and_described() {
        fn check(command: &clap::Command) {
            for subcommand in command.get_subcommands().filter(|command| command.get_name() != "agent") {
                assert!(subcommand.get_about().is_some(), "{} has no description", subcommand.get_name());
                check(subcommand);
            }
        }
        Program::command().debug_assert();
        check(&Program::command());
    }

    #[test]
    fn general_options_reach_our_commands_and_no_others() {
        for line in ["job periodic force -address=there x", "job -address there status", "exec -address there ab ls"] {
            let Ok(Program::Cluster(command)) = parse(line) else { panic!("{line} was refused") };
            assert_eq!(command.general.settings_with(None).address, "there");
        }
        assert!(parse("agent -address=there").is_err());
    }
}
