//! Simulated nodes for either server, alike in size and with `meta.rack` spread over twenty values.
//!
//! Tarpan's are `tarpan simulate-nodes`: each keeps a connection, is sent its allocations and reports them running.
//! They have a low CPU priority, since real ones are other machines. Nomad's are registered over its RPC port and
//! then stay silent, which spares it all that work.

use std::io::{BufReader, Write};
use std::net::TcpStream;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tarpan_testkit::{ChildGuard, Scratch};
use uuid::Uuid;

use crate::agent::{Agent, Subject, check_interrupt, entries, poll};

pub const RACKS: u32 = 20;
const CPU: u32 = 16_000;
const MEMORY_MB: u32 = 32_768;
/// Nomad's silent nodes must not be marked down.
const LONG_HEARTBEAT_GRACE: &str = "server {\n  heartbeat_grace = \"24h\"\n}\n";

/// A server with simulated nodes, which end with it.
pub struct Cluster {
    pub fleet: Fleet,
    pub server: Agent,
}

impl Cluster {
    pub fn start(subject: &Subject, nodes: u32) -> Result<Cluster> {
        let server = Agent::server(subject, if matches!(subject, Subject::Nomad) { LONG_HEARTBEAT_GRACE } else { "" })?;
        Ok(Cluster { fleet: Fleet::join(subject, &server, nodes)?, server })
    }

    /// How many allocations the default namespace's jobs have that are pending or running, and how many of those run.
    pub fn placed_and_running(&self) -> Result<(u64, u64)> {
        let jobs = self.server.get("/v1/jobs")?;
        let groups = entries(&jobs).iter().map(|job| &job["JobSummary"]["Summary"]["main"]);
        let sum = |status: &str| groups.clone().filter_map(|group| group[status].as_u64()).sum::<u64>();
        Ok((sum("Starting") + sum("Running"), sum("Running")))
    }

    /// Fails unless exactly so many are placed, and then waits until the nodes have sent all their reports.
    pub fn confirm(&self, wanted: u32) -> Result<()> {
        let (placed, _) = self.placed_and_running()?;
        ensure!(placed == u64::from(wanted), "{placed} allocations were placed, not {wanted}");
        poll("the nodes' reports", Duration::from_millis(50), || {
            Ok((self.fleet.0.is_none() || self.placed_and_running()?.1 == placed).then_some(()))
        })
    }
}

/// The process of the nodes, if they have one, and the folder of its program.
#[derive(Default)]
pub struct Fleet(Option<(ChildGuard, Scratch)>);

impl Fleet {
    pub fn join(subject: &Subject, server: &Agent, count: u32) -> Result<Fleet> {
        Fleet::start(subject, server, count, 19, MEMORY_MB)
    }

    /// For a run that keeps every core busy for long. Low-priority nodes would miss their heartbeats.
    pub fn join_at_normal_priority(subject: &Subject, server: &Agent, count: u32) -> Result<Fleet> {
        Fleet::start(subject, server, count, 0, MEMORY_MB)
    }

    /// One node, a little smaller than the others so that bin packing fills it first.
    pub fn join_preferred_node(subject: &Subject, server: &Agent) -> Result<Fleet> {
        Fleet::start(subject, server, 1, 0, MEMORY_MB - 1024)
    }

    fn start(subject: &Subject, server: &Agent, count: u32, niceness: u8, memory_mb: u32) -> Result<Fleet> {
        let Subject::Tarpan(binary) = subject else {
            return register_with_nomad(server, count).map(|()| Fleet(None));
        };
        // From a copy, or the pages that they share with the server would count only half for it.
        let folder = Scratch::new();
        let copy = folder.join("tarpan");
        std::fs::copy(binary, &copy)?;
        std::fs::File::open(&copy)?.sync_all()?;
        let mut command = Command::new("nice");
        command.args(["-n", &niceness.to_string()]).arg(copy).arg("simulate-nodes");
        command.args(["-address", &format!("http://{}", server.address), "-count", &count.to_string()]);
        let mut child = ChildGuard::spawn(command.args(["-cpu", &CPU.to_string(), "-memory", &memory_mb.to_string()]));
        poll("the simulated nodes", Duration::from_millis(20), || {
            ensure!(child.exited().is_none(), "the simulated nodes ended:\n{}", child.output());
            Ok(child.stdout().contains("are connected").then_some(()))
        })?;
        Ok(Fleet(Some((child, folder))))
    }

    /// How often nodes have lost their connection, as they do when a heartbeat goes unanswered.
    pub fn disconnections(&self) -> usize {
        self.0.as_ref().map_or(0, |(child, _)| child.stdout().matches("lost their connection").count())
    }
}

fn register_with_nomad(server: &Agent, count: u32) -> Result<()> {
    const CONNECTIONS: u32 = 16;
    // It signs each node's identity with a key that it makes some time after its start, as it needs for a variable.
    poll("Nomad's keyring", Duration::from_millis(50), || {
        Ok(server.put("/v1/var/keyring-is-ready", &json!({ "Items": { "key": "value" } })).ok())
    })?;
    std::thread::scope(|scope| {
        let share = |first| move || register_each(server.rpc_port, (first..count).step_by(CONNECTIONS as usize));
        let threads: Vec<_> = (0..CONNECTIONS).map(|first| scope.spawn(share(first))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("registering nodes does not panic"))
    })?;
    let nodes = server.get("/v1/nodes")?;
    let ready = entries(&nodes).iter().filter(|node| node["Status"] == "ready").count();
    ensure!(ready == count as usize, "{ready} of Nomad's {count} nodes are ready");
    Ok(())
}

/// A first byte of 1 asks for plain calls. Each call and each answer is a header and a body, in MessagePack.
fn register_each(port: u16, numbers: impl Iterator<Item = u32>) -> Result<()> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Header {
        error: String,
    }
    let mut stream = TcpStream::connect(("127.0.0.1", port))?;
    stream.set_nodelay(true)?;
    stream.write_all(&[1])?;
    let mut answers = BufReader::new(stream.try_clone()?);
    for number in numbers {
        check_interrupt()?;
        let header = json!({ "ServiceMethod": "Node.Register", "Seq": number });
        let body = json!({ "Region": "global", "Node": nomad_node(number) });
        stream.write_all(&[rmp_serde::to_vec(&header)?, rmp_serde::to_vec(&body)?].concat())?;
        let Header { error } = rmp_serde::from_read(&mut answers)?;
        ensure!(error.is_empty(), "Nomad refused a node: {error}");
        rmp_serde::from_read::<_, IgnoredAny>(&mut answers)?;
    }
    Ok(())
}

fn nomad_node(number: u32) -> Value {
    json!({
        "ID": Uuid::new_v4().to_string(),
        "SecretID": Uuid::new_v4().to_string(),
        "Name": format!("simulated-{number}"),
        "Datacenter": "dc1",
        "NodePool": "default",
        "Status": "ready",
        "SchedulingEligibility": "eligible",
        "Attributes": { "driver.raw_exec": "1", "kernel.name": "linux", "nomad.version": "1.11.0" },
        "Meta": { "rack": format!("r{}", number % RACKS) },
        "Drivers": { "raw_exec": { "Detected": true, "Healthy": true } },
        "NodeResources": {
            "Cpu": { "CpuShares": CPU, "TotalCpuCores": 4, "ReservableCpuCores": [0, 1, 2, 3] },
            "Memory": { "MemoryMB": MEMORY_MB },
            "Disk": { "DiskMB": 1_000_000 },
            "Networks": [{ "Mode": "host", "Device": "lo", "IP": "127.0.0.1", "CIDR": "127.0.0.1/32" }],
        },
        "ReservedResources": {},
    })
}
