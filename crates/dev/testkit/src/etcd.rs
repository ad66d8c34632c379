//! Runs members of a real etcd. A test that does needs `Program("etcd")`.

use std::process::Command;

use crate::{ChildGuard, Scratch, Signal, free_port, http, program, wait_until};

/// One member, with a folder of its own. Its elections are quick enough for a lease of one second.
#[derive(Debug)]
pub struct Etcd {
    /// `host:port` for clients.
    pub address: String,
    peer_url: String,
    /// Extra flags. They come last, so they override the defaults.
    pub flags: Vec<String>,
    child: Option<ChildGuard>,
    pub scratch: Scratch,
}

impl Etcd {
    /// A healthy single-member cluster on loopback.
    pub fn start() -> Etcd {
        Etcd::start_with(&[])
    }

    pub fn start_with(flags: &[&str]) -> Etcd {
        let mut etcd = Etcd::prepare(&["127.0.0.1"]).remove(0);
        etcd.flags.extend(flags.iter().map(|&flag| flag.to_owned()));
        etcd.spawn();
        etcd.wait_until_healthy();
        etcd
    }

    /// A member for each host, none of them started.
    pub fn prepare(hosts: &[&str]) -> Vec<Etcd> {
        let peers: Vec<String> = hosts.iter().map(|host| format!("http://{host}:{}", free_port())).collect();
        let all: Vec<String> = peers.iter().enumerate().map(|(n, url)| format!("m{n}={url}")).collect();
        let member = |(n, (host, peer_url))| Etcd {
            address: format!("{host}:{}", free_port()),
            peer_url,
            flags: vec![format!("--name=m{n}"), format!("--initial-cluster={}", all.join(","))],
            child: None,
            scratch: Scratch::new(),
        };
        hosts.iter().zip(peers).enumerate().map(member).collect()
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Starts it on its folder, and does not wait.
    pub fn spawn(&mut self) {
        let mut command = Command::new(program("etcd"));
        for flag in ["--listen-client-urls", "--advertise-client-urls"] {
            command.args([flag, &self.url()]);
        }
        for flag in ["--listen-peer-urls", "--initial-advertise-peer-urls"] {
            command.args([flag, &self.peer_url]);
        }
        command.args(["--data-dir=data", "--heartbeat-interval=100", "--election-timeout=600", "--pre-vote"]);
        command.args(["--logger=zap", "--log-level=error"]).args(&self.flags).current_dir(self.scratch.path());
        // Without the environment it finds no proxy, and no settings of the user's.
        self.child = Some(ChildGuard::spawn(command.env_clear()));
    }

    pub fn wait_until_healthy(&self) {
        wait_until("etcd is healthy", || http::get(&self.address, "/health").is_ok_and(|it| it.status == 200));
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        self.child = None;
    }

    pub fn signal(&self, signal: Signal) {
        self.child.as_ref().expect("a running etcd").signal(signal);
    }

    /// Calls etcd's JSON gateway, such as `kv/put`, until it succeeds. Keys and values are in base64 there.
    #[track_caller]
    pub fn call(&self, method: &str, body: &str) -> String {
        crate::wait_for(&format!("etcd takes {method}"), || {
            let answer = http::request("POST", &self.address, &format!("/v3/{method}"), body).ok()?;
            (answer.status == 200).then_some(answer.body)
        })
    }

    /// Turns authentication on, with a user `tarpan` who may read and write `/tarpan/` and nothing else. Its password
    /// and root's are `secret`.
    pub fn require_user(&self) {
        for name in ["root", "tarpan"] {
            self.call("auth/user/add", &format!(r#"{{"name":"{name}","password":"secret"}}"#));
            self.call("auth/role/add", &format!(r#"{{"name":"{name}"}}"#));
            self.call("auth/user/grant", &format!(r#"{{"user":"{name}","role":"{name}"}}"#));
        }
        let (key, end) = (base64("/tarpan/"), base64("/tarpan0"));
        let right = format!(r#"{{"permType":"READWRITE","key":"{key}","range_end":"{end}"}}"#);
        self.call("auth/role/grant", &format!(r#"{{"name":"tarpan","perm":{right}}}"#));
        self.call("auth/enable", "{}");
    }

    pub fn put(&self, key: &str, value: &str) {
        self.call("kv/put", &format!(r#"{{"key":"{}","value":"{}"}}"#, base64(key), base64(value)));
    }

    /// Deletes every key that begins with `prefix`.
    pub fn delete(&self, prefix: &str) {
        self.call("kv/deleterange", &range(prefix));
    }

    /// The gateway's JSON of every key that begins with `prefix`, with etcd's revision.
    pub fn dump(&self, prefix: &str) -> String {
        self.call("kv/range", &range(prefix))
    }
}

fn range(prefix: &str) -> String {
    format!(r#"{{"key":"{}","range_end":"{}"}}"#, base64(prefix), base64(&format!("{prefix}~")))
}

fn base64(text: &str) -> String {
    base64::Engine::encode(&base64::prelude::BASE64_STANDARD, text)
}
