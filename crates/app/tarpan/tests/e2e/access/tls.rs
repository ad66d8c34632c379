//! TLS on the API and on the link.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use tarpan_testkit::{ChildGuard, ProcessOutput, Scratch, Signal, http, needs, nomad, run, wait_until};

use super::{Guarded, ROOT, commands};
use crate::harness::{Agent, Cli, Setup, expect, shell_job, tarpan};

/// A folder with an authority, and a certificate of each kind.
struct Pki(Scratch);

impl Pki {
    fn new(authority_by: Command) -> Pki {
        let pki = Pki(Scratch::new());
        pki.run(authority_by, "tls ca create").success();
        for part in ["server", "client", "cli"] {
            pki.run(tarpan(), &format!("tls cert create -{part}")).success();
        }
        pki
    }

    fn run(&self, mut program: Command, line: &str) -> ProcessOutput {
        run(program.args(line.split(' ')).current_dir(self.0.path()))
    }

    /// The authority, the certificate and its key.
    fn files(&self, part: &str) -> [String; 3] {
        let names =
            ["nomad-agent-ca.pem".into(), format!("global-{part}-nomad.pem"), format!("global-{part}-nomad-key.pem")];
        names.map(|name| self.0.join(name).display().to_string())
    }

    fn spawn(&self, setup: Setup, part: &str) -> Guarded {
        let [ca, cert, key] = self.files(part);
        let switches = "http = true\nrpc = true\nverify_server_hostname = true\nverify_https_client = true";
        let mut agent = Guarded::spawn(
            setup
                .config(&format!("tls {{\n{switches}\nca_file = {ca:?}\ncert_file = {cert:?}\nkey_file = {key:?}\n}}")),
        );
        agent.env.push(("NOMAD_ADDR", format!("https://{}", agent.agent.address)));
        agent.env.extend(["NOMAD_CACERT", "NOMAD_CLIENT_CERT", "NOMAD_CLIENT_KEY"].into_iter().zip(self.files("cli")));
        agent
    }
}

#[test]
fn a_cluster_with_mutual_tls_takes_only_its_own_certificates() {
    let (pki, foreign) = (Pki::new(tarpan()), Pki::new(tarpan()));
    assert_eq!(std::fs::metadata(&pki.files("cli")[2]).unwrap().permissions().mode() & 0o777, 0o600);
    expect(pki.run(tarpan(), "tls ca create"), 1, &["already exists"]);
    let mut server = pki.spawn(Agent::setup().server_only(), "server");
    server.agent.scratch.write("secret", ROOT);
    server.cli(Cli::Tarpan, "acl bootstrap secret").success();

    let plain = http::get(&server.agent.address, "/v1/regions").unwrap();
    assert!(plain.status == 400 && plain.body.contains("https://"), "{plain:?}");
    let [other_ca, other_cert, other_key] = foreign.files("cli");
    run(server.command(Cli::Tarpan, "env list").env_remove("NOMAD_CLIENT_CERT").env_remove("NOMAD_CLIENT_KEY"))
        .failure();
    server.cli(Cli::Tarpan, &format!("env list -client-cert={other_cert} -client-key={other_key}")).failure();
    expect(server.cli(Cli::Tarpan, &format!("env list -ca-cert={other_ca}")), 1, &["invalid peer certificate"]);

    let plain = Guarded::spawn(Agent::setup().client_of(&server.agent).config("tls { rpc = false }"));
    server.child.wait_for_output("does not use TLS");
    let posing = pki.spawn(Agent::setup().client_of(&server.agent), "cli");
    server.child.wait_for_output("its certificate is for neither client.global.nomad");
    drop((plain, posing));
    assert_eq!(server.cli(Cli::Tarpan, "node status -json").success().trim(), "[]");

    // The certificate is all the proof that a node needs, and requests are passed on over the same TLS.
    let client = pki.spawn(Agent::setup().client_of(&server.agent), "client");
    client.agent.scratch.write("job.hcl", shell_job("greet", "batch", "echo hello"));
    client.cli(Cli::Tarpan, "job run -detach job.hcl").success();
    wait_until("the task's output", || client.cli(Cli::Tarpan, "alloc logs -job greet").stdout == "hello\n");
    drop(client);

    let [_, cert, key] = pki.files("client");
    let simulate = format!("simulate-nodes -count 2 -client-cert={cert} -client-key={key}");
    ChildGuard::spawn(&mut server.command(Cli::Tarpan, &simulate)).wait_for_output("2 simulated nodes are connected");

    std::fs::write(&pki.files("server")[1], "half written").unwrap();
    server.child.signal(Signal::HUP);
    server.child.wait_for_output("the old certificates stay in use");
    server.cli(Cli::Tarpan, "env list").success();
    for (from, to) in foreign.files("server").iter().zip(pki.files("server")) {
        std::fs::copy(from, to).unwrap();
    }
    server.child.signal(Signal::HUP);
    server.child.wait_for_output("read the certificates again");
    server.cli(Cli::Tarpan, "env list").failure();
    server.cli(Cli::Tarpan, &format!("env list -client-cert={other_cert} -client-key={other_key}")).success();
}

#[test]
fn a_name_in_the_certificate_is_a_name_of_the_agent() {
    needs!(Program("curl"));
    let pki = Pki::new(tarpan());
    let server = pki.spawn(Agent::setup().server_only(), "server");
    let [ca, cert, key] = pki.files("cli");
    let ask_as = |host: &str| {
        let mut curl = Command::new(tarpan_testkit::program("curl"));
        curl.args([
            "--noproxy",
            "*",
            "-sS",
            "--cacert",
            &ca,
            "--cert",
            &cert,
            "--key",
            &key,
            "-H",
            &format!("Host: {host}"),
        ]);
        run(curl.arg(format!("https://{}/v1/regions", server.agent.address))).success()
    };
    assert!(ask_as("server.global.nomad:4646").contains(r#"["global"]"#));
    assert!(ask_as("page.test").contains("does not name this agent"));
}

#[test]
fn nomad_manages_access_over_tls_with_an_authority_that_it_made() {
    needs!(Program("nomad"));
    let pki = Pki::new(nomad::command());
    std::fs::remove_file(&pki.files("server")[1]).and(std::fs::remove_file(&pki.files("server")[2])).unwrap();
    pki.run(nomad::command(), "tls cert create -server").success();
    commands::manage(&pki.spawn(Agent::setup().server_only(), "server"), Cli::Nomad);
}

#[test]
fn a_follower_passes_requests_and_its_own_node_on_over_tls() {
    needs!(Program("etcd"));
    let (pki, etcd) = (Pki::new(tarpan()), tarpan_testkit::Etcd::start());
    let setup =
        Agent::setup().config(&format!("server {{ etcd {{ endpoints = [{:?}], lease = \"30s\" }} }}", etcd.url()));
    let mut leader = pki.spawn(setup.clone().server_only(), "server");
    leader.child.wait_for_output("is_this_server=true");
    let follower = pki.spawn(setup, "server");
    follower.agent.scratch.write("secret", ROOT);
    follower.cli(Cli::Tarpan, "acl bootstrap secret").success();
    for line in ["job status", "operator snapshot save file", "operator snapshot save -stale file"] {
        expect(run(follower.command(Cli::Tarpan, line).env_remove("NOMAD_TOKEN")), 1, &["Permission denied"]);
    }
    follower.agent.scratch.write("job.hcl", shell_job("greet", "batch", "echo hello"));
    follower.cli(Cli::Tarpan, "job run -detach job.hcl").success();
    wait_until("the task's output", || follower.cli(Cli::Tarpan, "alloc logs -job greet").stdout == "hello\n");
    follower.cli(Cli::Tarpan, "operator snapshot save file").success();
    follower.cli(Cli::Tarpan, "operator snapshot restore file").success();
}
