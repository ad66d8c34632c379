//! `tarpan import nomad` against a real Nomad.

use serde_json::{Value, json};
use tarpan_testkit::{ChildGuard, Scratch, free_port, http, needs, nomad, wait_for};

use crate::access::{Guarded, ROOT};
use crate::harness::{Agent, Cli, SLEEPER, expect, shell_job};

/// A server with access control and no node, so that nothing runs there.
struct Nomad {
    address: String,
    token: String,
    _child: ChildGuard,
    _scratch: Scratch,
}

impl Nomad {
    fn start() -> Nomad {
        let (scratch, port) = (Scratch::new(), free_port());
        let config = nomad::config(&scratch.join("data"), port);
        let server = config.replace("enabled           = true", "enabled = false");
        assert_ne!(server, config);
        scratch.write("nomad.hcl", server + "acl { enabled = true }\n");
        let child =
            ChildGuard::spawn(nomad::command().args(["agent", "-config", "nomad.hcl"]).current_dir(scratch.path()));
        let address = format!("127.0.0.1:{port}");
        let token = wait_for("Nomad gives its first token", || {
            let answer = http::request("PUT", &address, "/v1/acl/bootstrap", "").ok()?;
            Some(serde_json::from_str::<Value>(&answer.body).ok()?["SecretID"].as_str()?.to_owned())
        });
        Nomad { address, token, _child: child, _scratch: scratch }
    }

    fn try_run(&self, line: &str, input: &str) -> tarpan_testkit::ProcessOutput {
        let mut command = nomad::cli(&self.address);
        ChildGuard::spawn_with_input(command.env("NOMAD_TOKEN", &self.token).args(line.split(' ')), input.as_bytes())
            .wait()
    }

    fn call(&self, method: &str, path: &str, body: &Value) -> Value {
        let settings = tarpan_client::Settings {
            address: self.address.clone(),
            token: Some(self.token.clone()),
            ..Default::default()
        };
        let request = tarpan_client::Client::new(settings).unwrap().request(method, path).unwrap();
        let request = if body.is_null() { request } else { request.json(body) };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        serde_json::from_slice(&runtime.block_on(request.send()).unwrap().body).unwrap_or_default()
    }

    fn run_job(&self, source: &str) {
        self.try_run("job run -detach -", source).success();
    }

    fn fill(&self) {
        let put = |path: &str, body: Value| self.call("PUT", path, &body);
        put("/v1/namespace", json!({ "Name": "shop", "Description": "Sells", "Meta": { "team": "a" } }));
        put("/v1/namespace", json!({ "Name": "locked", "Capabilities": { "DisabledTaskDrivers": ["raw_exec"] } }));
        put("/v1/namespace", json!({ "Name": "default", "Capabilities": { "DisabledTaskDrivers": ["qemu"] } }));
        put("/v1/node/pools", json!({ "Name": "gpu", "NodeIdentityTTL": "1h" }));
        put(
            "/v1/acl/policy/readers",
            json!({ "Name": "readers", "Rules": "namespace \"shop\" { policy = \"read\" }" }),
        );
        wait_for("Nomad's keyring is ready", || {
            self.try_run("var put -namespace shop nomad/jobs/web password=hunter2", "").status.success().then_some(())
        });
        self.try_run("var put -namespace locked key a=b", "").success();

        let with = |job: String, more: &str| job.replacen("group", &format!("{more}\ngroup"), 1);
        self.run_job(include_str!("rich.nomad.hcl"));
        self.run_job(&with(shell_job("web", "service", SLEEPER), "namespace = \"shop\""));
        self.run_job(&with(
            shell_job("nightly", "batch", "true"),
            "node_pool = \"gpu\"\nperiodic { crons = [\"@yearly\"] }",
        ));
        put("/v1/job/nightly/periodic/force", json!({}));
        self.run_job(&shell_job("java", "service", "true").replace("raw_exec", "java"));
        self.run_job(&shell_job("done", "batch", "true").replace("task \"main\"", "count = 0\ntask \"main\""));
        wait_for("the batch job is over", || {
            (self.call("GET", "/v1/job/done", &Value::Null)["Status"] == "dead").then_some(())
        });
    }
}

#[test]
fn a_cluster_is_copied_and_what_is_not_is_named() {
    needs!(Program("nomad"));
    let (nomad, agent) = (Nomad::start(), Agent::start());
    nomad.fill();
    let tarpan = agent.console(Cli::Tarpan);
    let import = |flags: &str| {
        let mut command = tarpan.command(&format!("import nomad -from {}{flags}", nomad.address));
        tarpan_testkit::run(command.env("TARPAN_FROM_TOKEN", &nomad.token))
    };

    tarpan.expect(&format!("import nomad -from {}", nomad.address), 1, &["cannot read Nomad", "-from-token"]);
    expect(import(&format!(" -address {}", nomad.address)), 1, &["is not Tarpan"]);
    expect(import(" -from-namespace shoe"), 1, &["no namespace \"shoe\""]);

    let index = || agent.request("GET", "/v1/overview/nodes", "").header("X-Nomad-Index").unwrap().to_owned();
    let (before, dry) = (index(), import(" -dry-run"));
    assert_eq!(index(), before);
    let real = import("");
    let verdicts = |text: &str| -> Vec<String> {
        let lines = text.lines().take_while(|line| !line.is_empty());
        lines.map(|line| line.replace("to copy", "copied ")).collect()
    };
    assert_eq!(verdicts(&dry.stdout), verdicts(&real.stdout));
    assert!(!real.stdout.contains("hunter2") && !real.stdout.contains("built-in node pool"));
    let named = [
        "copied namespace shop",
        "copied namespace locked",
        "copied node pool gpu",
        "refused policy readers\n access control is off",
        "copied variable key in locked",
        "copied job rich in default",
        "copied job web in shop",
        "refused job java",
        "left out Capabilities of the built-in namespace \"default\"",
        "left out 1 job that periodic",
        "left out 1 token",
        "11 records: 9 copied, 2 refused",
    ];
    expect(real, 1, &named);
    assert_eq!(agent.get("/v1/namespace/locked")["Capabilities"]["DisabledTaskDrivers"], json!(["raw_exec"]));
    assert_eq!(agent.get("/v1/namespace/shop")["Meta"]["team"], "a");
    assert_eq!(agent.get("/v1/var/nomad/jobs/web?namespace=shop")["Items"]["password"], "hunter2");
    assert_eq!(agent.get("/v1/job/rich/submission")["Source"], include_str!("rich.nomad.hcl"));
    assert!(agent.list("/v1/jobs?namespace=*").iter().all(|job| job["Stop"] == true));
    assert!(agent.list("/v1/allocations?namespace=*").is_empty());
    expect(import(""), 1, &["0 copied, 9 same, 2 refused"]);

    expect(import(" -start"), 1, &["started job web in shop", "same job done"]);
    agent.wait_for_json("/v1/job/web/allocations?namespace=shop", "it runs", |it| it[0]["ClientStatus"] == "running");

    nomad.try_run("var put -force -namespace shop nomad/jobs/web password=other", "").success();
    nomad.run_job(&shell_job("web", "service", SLEEPER).replacen(
        "group \"main\" {",
        "namespace = \"shop\"\ngroup \"main\" {\ncount = 2",
        1,
    ));
    let differences = [
        "kept variable nomad/jobs/web",
        "Items \"password\" has another value",
        "kept job web",
        "group \"main\" Count: \"1\" here, \"2\" in Nomad",
        "5 records",
    ];
    expect(import(" -from-namespace shop"), 1, &differences);
    assert_eq!(agent.get("/v1/var/nomad/jobs/web?namespace=shop")["Items"]["password"], "hunter2");
    expect(import(" -from-namespace shop -overwrite"), 1, &["2 replaced"]);
    assert_eq!(agent.get("/v1/var/nomad/jobs/web?namespace=shop")["Items"]["password"], "other");
    let web = agent.get("/v1/job/web?namespace=shop");
    assert_eq!((&web["Stop"], &web["TaskGroups"][0]["Count"]), (&json!(false), &json!(2)));

    // Nomad adds constraints of its own to this job, which are no difference.
    let from_file = Agent::setup().server_only().start();
    let console = from_file.console(Cli::Tarpan);
    console.pipe(include_str!("rich.nomad.hcl"), "job run -detach -").success();
    let line = format!("import nomad -from {} -from-token {} -from-namespace default", nomad.address, nomad.token);
    console.expect(&line, 1, &["same job rich"]);
    let plan = tarpan.pipe(include_str!("rich.nomad.hcl"), "job plan -");
    assert!(plan.stdout.contains("Job: \"rich\"") && !plan.stdout.contains("Constraint {"), "{}", plan.stdout);

    let guarded = Guarded::server();
    let line = format!("import nomad -from {} -from-token {} -from-namespace shop", nomad.address, nomad.token);
    expect(guarded.cli(Cli::Tarpan, &line), 0, &["copied policy readers", "5 copied, 0 refused"]);
    assert_eq!(guarded.get(ROOT, "/v1/acl/policy/readers")["Rules"], "namespace \"shop\" { policy = \"read\" }");
    expect(guarded.cli(Cli::Tarpan, &line), 0, &["5 same"]);
}
