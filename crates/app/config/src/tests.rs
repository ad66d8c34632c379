use std::path::Path;

use clap::{Args, Command, FromArgMatches};
use tarpan_driver_spec::DriverKind;
use tarpan_model::scheduling::Algorithm;
use tarpan_node::NodeConfig;
use tarpan_template::Interface;
use tarpan_testkit::Scratch;

use crate::{Config, Flags, ServerConfig, agent, flags, load};

fn flags(args: &[&str]) -> Flags {
    let matches = Flags::augment_args(Command::new("agent").no_binary_name(true)).try_get_matches_from(args).unwrap();
    Flags::from_arg_matches(&matches).unwrap()
}

fn host_interfaces() -> [Interface; 5] {
    [("lo", "127.0.0.1"), ("docker0", "172.17.0.1"), ("eth0", "fe80::1"), ("eth0", "10.1.0.5"), ("eth1", "9.9.9.9")]
        .map(|(name, address)| Interface {
            name: name.into(),
            address: address.parse().unwrap(),
            prefix_len: 24,
            up: true,
            default_route: name == "eth0",
        })
}

/// Reads one file with `-dev`, on the sample machine.
fn read(text: &str) -> Result<(Config, Vec<String>), String> {
    let items = tarpan_hcl1::parse("f", text).unwrap();
    let (config, warnings) =
        agent::read(&items, Some(Path::new("/away")), &host_interfaces()).map_err(|error| error.to_string())?;
    Ok((config, warnings.iter().map(ToString::to_string).collect()))
}

/// For a configuration that gives no warning.
#[track_caller]
fn config(text: &str) -> Config {
    let (config, warnings) = read(text).unwrap();
    assert_eq!(warnings, [""; 0]);
    config
}

#[track_caller]
fn node(text: &str) -> NodeConfig {
    config(text).client.unwrap().node
}

fn networks(text: &str) -> Vec<String> {
    node(text)
        .networks
        .iter()
        .map(|one| format!("{} {} {} {:?}", one.name, one.device, one.address, one.reserved_ports))
        .collect()
}

#[test]
fn a_cloud_is_asked_and_credentials_are_lent_only_as_written() {
    assert_eq!((node("").cloud, node("").artifact_credentials), (None, Default::default()));
    let node = node(
        r#"client {
            cloud { provider = "gce", endpoint = "http://127.0.0.1:81" }
            artifact {
                s3_timeout = "1m"
                gcs_timeout = "2m"
                netrc "a" { environments = ["prod"], file = "/netrc" }
                s3 "b" { environments = ["*"], buckets = ["b-*"], access_key_id = "A", secret_access_key = "hush" }
                gcs "c" { environments = ["*"], buckets = ["c"], key_file = "/key", endpoint = "https://h.test" }
                gcs "d" { environments = ["*"], buckets = ["d"], machine_identity = true }
            }
        }"#,
    );
    let lent = &node.artifact_credentials;
    assert_eq!((node.artifacts.s3_timeout.as_secs(), node.artifacts.gcs_timeout.as_secs()), (60, 120));
    assert_eq!(lent.files().collect::<Vec<_>>(), ["/netrc", "/key"].map(Path::new));
    assert_eq!((&*lent.s3[0].buckets[0], &*lent.s3[0].login.keys.as_ref().unwrap().secret), ("b-*", "hush"));
    assert!(!format!("{node:?}").contains("hush"));
    assert_eq!(node.cloud.unwrap().endpoint.as_str(), "http://127.0.0.1:81/");

    let all = r#"environments = ["*"], buckets = ["*"]"#;
    for (text, expected) in [
        ("cloud {}".to_owned(), "needs a `provider`"),
        (r#"cloud { provider = "aws", endpoint = "http://h.test/path" }"#.to_owned(), "only a host and a port"),
        (r#"artifact { netrc "a" { file = "/netrc" } }"#.to_owned(), "needs a list of `environments`"),
        (r#"artifact { gcs "a" { environments = ["*"], key_file = "/k" } }"#.to_owned(), "needs a list of `buckets`"),
        (format!(r#"artifact {{ s3 "a" {{ {all} }} }}"#), "needs either"),
        (format!(r#"artifact {{ s3 "a" {{ {all}, machine_identity = true }} }}"#), "with the provider aws"),
        (format!(r#"artifact {{ gcs "a" {{ {all}, keyfile = "/k" }} }}"#), "`key_file`?"),
    ] {
        let why = read(&format!("client {{ {text} }}")).unwrap_err();
        assert!(why.contains(expected), "{text}: {why}");
    }
}

#[test]
fn everything_is_on_loopback_by_default() {
    let config = config("");
    assert!(config.http.is_loopback() && config.rpc.is_loopback() && config.throw_away);
    assert_eq!([config.http.advertised(), config.rpc.advertised()], ["127.0.0.1:4646", "127.0.0.1:4647"]);
    assert_eq!(networks(""), ["default lo 127.0.0.1 []"]);
    assert!(!self::config("data_dir = \"/d\"").throw_away);
}

#[test]
fn addresses() {
    let open = config(r#"bind_addr = "0.0.0.0" ports { http = 80 } advertise { rpc = "{{ GetPublicIP }}:1" }"#);
    assert_eq!([open.http.advertised(), open.rpc.advertised()], ["10.1.0.5:80", "9.9.9.9:1"]);
    let split =
        config(r#"addresses { http = "[::1] {{ GetInterfaceIP \"docker0\" }}" } advertise { rpc = "a.example" }"#);
    assert_eq!(
        split.http.addresses().map(|one| one.to_string()).collect::<Vec<_>>(),
        ["[::1]:4646", "172.17.0.1:4646"]
    );
    assert_eq!([split.http.advertised(), split.rpc.advertised()], ["[::1]:4646", "a.example:4647"]);
    let servers = config(r#"client { servers = ["a", "::1", "[::1]:2"] server_join { retry_join = ["b:3"] } }"#);
    assert_eq!(servers.client.unwrap().servers, ["a:4647", "[::1]:4647", "[::1]:2", "b:3"]);
}

#[test]
fn tasks_leave_loopback_only_when_the_agent_does() {
    assert_eq!(networks(r#"client { servers = ["localhost", "127.0.0.2:1"] }"#), ["default lo 127.0.0.1 []"]);
    assert_eq!(networks(r#"client { servers = ["a.example"] }"#), ["default eth0 10.1.0.5 []"]);
    assert_eq!(networks(r#"bind_addr = "0.0.0.0""#), ["default eth0 10.1.0.5 []"]);
    let named = r#"client {
        network_interface = "docker0"
        host_network "public" { cidr = "9.0.0.0/8", reserved_ports = "22,80-81" }
        host_network "lan" { interface = "{{ GetDefaultInterfaces | attr \"name\" }}" }
    }"#;
    assert_eq!(
        networks(named),
        ["default docker0 172.17.0.1 []", "public eth1 9.9.9.9 [22, 80, 81]", "lan eth0 10.1.0.5 []"]
    );
}

#[test]
fn a_host_network_offers_every_address_that_its_blocks_match() {
    let named = r#"client {
        host_network "all" { cidr = "0.0.0.0/1", reserved_ports = "22" }
        host_network "all" { interface = "docker0" }
        host_network "all" { interface = "eth0", reserved_ports = "80" }
    }"#;
    assert_eq!(
        networks(named)[1..],
        ["all lo 127.0.0.1 [22]", "all eth0 10.1.0.5 [22, 80]", "all eth1 9.9.9.9 [22]", "all docker0 172.17.0.1 []"]
    );
}

#[test]
fn json_from_another_tool_reads_like_hcl() {
    let json = "// exported\n{\"client\": {\"reserved\": {\"memory\": 256.0}, \"min_dynamic_port\": 21000.0, \"meta\": {\"a\": 1.0}}}";
    let node = node(json);
    assert_eq!((node.reserved.memory_mb, *node.dynamic_ports.start(), &*node.meta["a"]), (256, 21_000, "1.0"));
    assert!(read("client { reserved { memory = 1.000 } }").is_err());
}

#[test]
fn settings_of_nomad_2_are_warned_of_or_refused_by_name() {
    for (text, name) in [
        ("http_disable_http2 = false", "http_disable_http2"),
        ("http_disable_websocket_origin_check = true", "http_disable_websocket_origin_check"),
        ("rpc { dial_timeout = \"5s\" }", "rpc"),
        ("server { plan_apply_pipeline = 2 }", "server.plan_apply_pipeline"),
        ("server { non_production = true }", "server.non_production"),
        ("server { raft_logstore { backend = \"wal\", wal { segment_size_mb = 1 } } }", "server.raft_logstore"),
        (
            "server { default_scheduler_config { node_limit_for_feasibility_checks = 5 } }",
            "server.default_scheduler_config.node_limit_for_feasibility_checks",
        ),
        ("client { selinux { label_task_sockets = true } }", "client.selinux.label_task_sockets"),
        ("client { template { use_client_consul_token = false } }", "client.template.use_client_consul_token"),
    ] {
        let (_, warnings) = read(text).unwrap();
        assert!(matches!(&warnings[..], [only] if only.contains(&format!("`{name}` has no effect"))), "{warnings:?}");
    }
    config(
        "http_disable_http2 = true\nclient { default_ineligible = false, template { use_client_consul_token = true } }",
    );
    for (text, name) in [
        ("client { default_ineligible = true }", "default_ineligible"),
        ("plugin \"docker\" { config { allowed_modes { pid = [\"host\"] } } }", "allowed_modes"),
    ] {
        let error = read(text).expect_err(text);
        assert!(error.contains(name) && error.contains("not supported"), "{error}");
    }
}

#[test]
fn client_settings_reach_the_node() {
    let node = node(
        r#"client {
            reserved { cpu = 500, memory = "256", cores = "0-1", reserved_ports = 22 }
            host_volume "root" { path = "/", read_only = true }
            min_dynamic_port = 30000
            gc_disk_usage_threshold = 92.5
            artifact { http_max_size = "1MiB", decompression_file_count_limit = 0 }
            template { function_denylist = ["file"], wait { min = "1s" } }
            options = { "driver.denylist" = "exec, qemu", "docker.privileged.enabled" = "1", "docker.auth.helper" = "x" }
            cni_path = "/a:/b"
        }
        consul { address = "c:8501", ssl = true, auto_advertise = false }
        plugin "docker" { config { volumes { enabled = false } allow_runtimes = ["runsc"], pids_limit = 5 } }"#,
    );
    assert_eq!(
        (node.reserved.cpu, node.reserved.memory_mb, node.reserved_cores, node.reserved_ports),
        (500, 256, vec![0, 1], vec![22])
    );
    assert!(node.host_volumes["root"].read_only);
    assert_eq!((node.dynamic_ports, node.gc.disk_usage_percent), (30_000..=32_000, 92.5));
    assert_eq!((node.artifacts.http_max_bytes, node.artifacts.max_unpacked_files), (1 << 20, u64::MAX));
    assert_eq!(
        (&node.template_function_denylist[0][..], node.template_wait.unwrap().max.unwrap().to_string()),
        ("file", "4s".into())
    );
    assert_eq!(node.drivers, [DriverKind::RawExec, DriverKind::Docker]);
    assert_eq!(node.bridge.cni_path, [Path::new("/a"), Path::new("/b")]);
    assert_eq!(node.consul.unwrap().address, "https://c:8501");
    let docker = node.plugins.docker;
    assert!(docker.allow_privileged && !docker.volumes_enabled);
    assert_eq!(
        (docker.auth_helper, docker.allow_runtimes, docker.pids_limit),
        (Some("x".into()), vec!["runsc".into()], Some(5))
    );
}

#[test]
fn server_settings() {
    let text = r#"limits { http_max_conns_per_client = 0, rpc_max_conns_per_client = 7 }
        server { bootstrap_expect = 1, heartbeat_grace = "1m", node_gc_threshold = "2h", job_max_priority = 200, job_default_priority = 150
        default_scheduler_config { scheduler_algorithm = "spread", preemption_config { batch_scheduler_enabled = true } } }"#;
    let Config { api, server, .. } = config(text);
    let ServerConfig { control, link, .. } = server.unwrap();
    assert_eq!(
        (api.max_connections_per_client, link.connections_per_client, api.admission.default_priority),
        (0, 7, 150)
    );
    assert_eq!([control.heartbeat_grace.to_string(), control.retention.nodes.to_string()], ["1m0s", "2h0m0s"]);
    let scheduler = control.scheduler;
    assert!(scheduler.algorithm == Algorithm::Spread && scheduler.preempt_for_batch && !scheduler.preempt_for_service);
}

#[test]
fn files_directories_and_flags_merge_in_order() {
    let scratch = Scratch::new();
    scratch.write(
        "d/2.json",
        r#"{"name": "second", "server": [{"enabled": false}], "client": {"meta": {"b": "2"}},
        "plugin": [{"raw_exec": [{"config": [{"no_cgroups": true}]}]}]}"#,
    );
    scratch.write(
        "d/1.hcl",
        r#"name = "first" datacenter = "d" region = "r" data_dir = "/d" server { enabled = true }
        client { meta { a = 1, b = 1 } memory_total_mb = 5 } plugin "raw_exec" { config { enabled = true } }"#,
    );
    scratch.write("d/notes.txt", "not read");
    scratch.write("d/.#1.hcl", "not read");
    let last = scratch.write("last.conf", r#"region = "", client { memory_total_mb = 0 }"#);
    let (directory, last) = (scratch.join("d").display().to_string(), last.display().to_string());
    let args = [
        "--dc",
        "flag",
        "--config",
        &directory,
        "--config",
        &last,
        "--client",
        "--meta",
        "c=x=y",
        "--servers",
        "localhost:1,localhost:2",
    ];
    let (config, warnings) = load(&flags(&args), Path::new("/away")).unwrap();

    assert_eq!([&config.name, &config.datacenter, &config.region], ["second", "flag", "r"]);
    assert_eq!(config.server.unwrap().data_dir, Path::new("/d/server"));
    let client = config.client.unwrap();
    assert_eq!(format!("{:?}", client.node.meta), r#"{"a": "1", "b": "2", "c": "x=y"}"#);
    assert_eq!((client.servers.len(), client.node.memory_total_mb), (2, Some(5)));
    assert!(client.node.plugins.raw_exec.no_cgroups && !client.node.plugins.raw_exec.enabled);
    assert!(matches!(&warnings[..], [only] if only.message.contains("replaces the earlier one")), "{warnings:?}");
}

#[test]
fn every_flag_names_a_known_setting() {
    for (flag, takes_value) in flags::all() {
        let flag = format!("--{flag}{}", if takes_value { "=a=1" } else { "" });
        if let Err(error) = load(&flags(&["--dev", &flag]), Path::new("/away")) {
            assert!(!error.to_string().contains("not a known"), "{flag}: {error}");
        }
    }
}

#[test]
fn an_agent_needs_a_role_a_directory_and_a_server() {
    let refusal = |args: &[&str]| tarpan_text::error_chain(&load(&flags(args), Path::new("/away")).unwrap_err());
    assert!(refusal(&[]).contains("nothing to do"));
    assert!(refusal(&["--server"]).contains("`data_dir` is not set"));
    assert!(refusal(&["--client", "--data-dir=/d"]).contains("no server to dial"));
    assert!(refusal(&["--config=/nonexistent.hcl"]).starts_with("/nonexistent.hcl: cannot be read"));
}

#[test]
fn what_has_no_effect_gives_one_warning() {
    for (text, expected) in [
        ("\nui { enabled = true, label { text = \"x\" } }", "f:2: `ui.label` has no effect"),
        ("ports { serf = 1 }", "f:1: `ports.serf` has no effect"),
        ("disable_update_check = false", "f:1: `disable_update_check` has no effect"),
        ("acl { enabled = false, token_ttl = \"1s\" }", "f:1: `acl.token_ttl` has no effect"),
        ("plugin \"nomad-driver-podman\" { config { x = 1 } }", "f:1: `plugin.nomad-driver-podman` has no effect"),
        (
            "plugin \"docker\" { config {\n gc { container = true } } }",
            "f:2: plugin `docker`: gc.container has no effect",
        ),
        (
            "client { options { \"lxc.volumes.enabled\" = true } }",
            "f:1: `client.options.lxc.volumes.enabled` has no effect",
        ),
    ] {
        let (_, warnings) = read(text).unwrap();
        assert!(matches!(&warnings[..], [only] if only.starts_with(expected)), "{text}: {warnings:?}");
    }
}

#[test]
fn mistakes_and_missing_protections_are_refused_with_their_line() {
    for (text, expected) in [
        ("datacentre = \"x\"", "f:1: `datacentre` is not a known setting; did you mean `datacenter`?"),
        (
            "telemetry {\n prometheus_metric = true }",
            "f:2: `telemetry.prometheus_metric` is not a known setting; did you mean `prometheus_metrics`?",
        ),
        ("ports { http = 70000 }", "f:1: `ports.http` must be a port up to 65535"),
        ("bind_addr = \"127.0.0.1:80\"", "f:1: `bind_addr` takes no port"),
        (
            "bind_addr = \"{{ GetInterfaceIP `wg0` }}\"",
            "f:1: `bind_addr` has a template that does not work: no address",
        ),
        ("log_level = \"loud\"", "f:1: `log_level` must be one of trace, debug"),
        ("client { gc_interval = 5 }", "f:1: `client.gc_interval` must be a duration"),
        (
            "client { network_interface = \"wg0\" }",
            "f:1: no address of this machine fits the host network \"default\"; it has lo",
        ),
        ("client { min_dynamic_port = 40000 }", "f:1: `min_dynamic_port` (40000) is above"),
        (
            "client { host_volume \"v\" { path = \"/nonexistent\" } }",
            "f:1: `client.host_volume.v.path` names \"/nonexistent\", which does not exist",
        ),
        (
            "client { options { \"driver.alowlist\" = \"exec\" } }",
            "f:1: `client.options.driver.alowlist` is not a known option; did you mean `driver.allowlist`?",
        ),
        (
            "client { options { \"driver.denylist\" = \"raw-exec\" } }",
            "f:1: `client.options.driver.denylist` names the driver \"raw-exec\"; did you mean `raw_exec`?",
        ),
        ("plugin \"dokcer\" {}", "f:1: there is no plugin \"dokcer\"; did you mean `docker`?"),
        (
            "plugin \"docker\" { config {\n volumes {\n enable = true } } }",
            "f:3: plugin `docker`: unknown key \"volumes.enable\" (did you mean \"enabled\"?)",
        ),
        ("server { etcd {} }", "f:1: `server.etcd` needs `endpoints`"),
        ("server { etcd { endpoints = [\"10.0.0.1:2379\"] } }", "f:1: `server.etcd.endpoints` must be addresses"),
        ("server { etcd { endpoints = [\"https://a:1\"] } }", "f:1: `server.etcd` needs `ca_file`"),
        ("server { etcd { endpoints = [\"http://a:1\"], ca_file = \"ca\" } }", "f:1: `server.etcd` names TLS files"),
        ("server { etcd { lease = \"1500ms\" } }", "f:1: `server.etcd.lease` must be whole seconds"),
        ("server { bootstrap_expect = 3 }", "f:1: `server.bootstrap_expect` is 3, but"),
        (
            "server { client_introduction { enforcement = \"strict\" } }\nacl { enabled = false }",
            "f:1: `server.client_introduction.enforcement` needs",
        ),
        ("tls { rpc = true }", "f:1: `tls.rpc` needs a `cert_file`"),
        ("tls { certificate_ttl = \"1s\" }", "f:1: `tls.certificate_ttl` must be from"),
        ("tls { verify_https_client = true }", "f:1: `tls.verify_https_client` needs `http = true`"),
        ("audit { sink \"a\" { type = \"syslog\" } }", "f:1: `audit.sink.a.type` must be one of file"),
        ("keyring \"awskms\" { active = true }", "f:1: `keyring.awskms` asks for keys wrapped"),
        ("client { chroot_env { \"/bin\" = \"/bin\" } }", "f:1: `client.chroot_env` asks for a choice"),
    ] {
        let error = read(text).expect_err(text);
        assert!(error.starts_with(expected), "{text}: {error}");
    }
}

#[test]
fn the_clusters_own_ca_covers_what_the_tls_block_leaves_open() {
    let files = "ca_file = \"ca\"\ncert_file = \"cert\"\nkey_file = \"key\"";
    for (text, on_link, on_api) in [
        (String::new(), true, true),
        ("acl { enabled = true }".into(), true, true),
        ("acl { enabled = false }".into(), false, false),
        ("tls { http = false }".into(), true, false),
        ("tls { rpc = false }".into(), false, false),
        (format!("tls {{\nhttp = true\n{files}\n}}"), true, false),
        (format!("tls {{\nrpc = true\n{files}\n}}"), false, false),
    ] {
        assert_eq!(config(&text).trust.map(|trust| trust.on_api), on_link.then_some(on_api), "{text}");
    }
    let (_, warnings) = read("tls {\nrpc = false\ncertificate_ttl = \"1h\"\n}").unwrap();
    assert!(warnings[0].contains("`tls.certificate_ttl` has no effect"), "{warnings:?}");
}

#[test]
fn dns_is_on_with_dev_and_listens_on_each_address_by_itself() {
    let default_ttl = config("").dns.unwrap();
    assert_eq!((default_ttl.port, default_ttl.port_is_optional, default_ttl.domain.as_str()), (4653, true, "tarpan"));
    assert_eq!(config("dns { enabled = false }").dns, None);
    let text = r#"bind_addr = "0.0.0.0"
        dns { port = 53, domain = "Apps.Internal.", recursors = ["10.0.0.2", "[fd00::1]:5353"] }"#;
    let own = config(text).dns.unwrap();
    assert_eq!(format!("{:?}", own.addresses), "[9.9.9.9, 10.1.0.5, 127.0.0.1, 172.17.0.1]");
    assert_eq!(format!("{:?}", own.recursors), "[10.0.0.2:53, [fd00::1]:5353]");
    assert_eq!((own.port_is_optional, own.domain.as_str()), (false, "apps.internal"));
}

#[test]
fn mistakes_in_dns_and_registries_are_named() {
    let consul = r#"type = "consul", address = "127.0.0.1:8500""#;
    let registry = |settings: &str| format!(r#"server {{ registry "dc" {{ {settings} }} }}"#);
    let default_ttl = config(&registry(consul)).server.unwrap().registries.remove(0);
    assert_eq!((default_ttl.environments, default_ttl.resync.as_secs()), (vec!["default".to_owned()], 300));
    for (text, cause) in [
        (r#"dns { domain = "a..b" }"#.to_owned(), "`dns.domain` must be a domain"),
        (r#"dns { recursors = ["dns.example"] }"#.to_owned(), "must be IP addresses"),
        (r#"dns { recursors = ["127.0.0.1:4653"] }"#.to_owned(), "which is this agent"),
        (registry(""), "`server.registry.dc.type` is not set"),
        (registry(r#"type = "cloudmap""#), "`server.registry.dc.namespace` is not set"),
        (registry(r#"type = "consul""#), "`server.registry.dc.address` is not set"),
        (registry(r#"type = "consul", address = "ftp://a""#), "must be an http or https URL"),
        (registry(r#"type = "consul", address = "http://a", ca_file = "ca.pem""#), "must begin with https://"),
        (registry(&format!(r#"{consul}, region = "eu-west-1""#)), "`server.registry.dc.region` is not a known setting"),
        (registry(&format!(r#"{consul}, resync = "0s""#)), "must be at least 1s"),
        (registry(&format!(r#"{consul}, environments = ["a, b"]"#)), "must be names of environments"),
        (format!("{0}\n{0}", registry(consul)), "is defined twice"),
        (format!("{}\n{}", registry(consul), registry(consul).replace("dc", "again")), "is the same registry as"),
    ] {
        let error = read(&text).unwrap_err();
        assert!(error.contains(cause), "{text}: {error}");
    }
}
